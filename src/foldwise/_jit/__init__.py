"""Compiled kernels: Numba compiles them in a separate process, and llvmlite loads the objects."""
