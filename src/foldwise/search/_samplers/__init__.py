"""Strategies that propose points of a search space, and the ask-and-tell `Optimizer`."""

from foldwise.search._samplers.optimizer import DEFAULT_STRATEGY, STRATEGIES, Optimizer

__all__ = ["DEFAULT_STRATEGY", "STRATEGIES", "Optimizer"]
