"""A second tree builder, for absolute error, Poisson deviance and several outputs.

It accepts dense features without missing values, and favors generality over speed.
"""
