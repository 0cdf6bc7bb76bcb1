"""Trains `TabularNetworkEstimator` with compiled elementwise operations."""

from foldwise._solvers import network_operations
from foldwise.auto._standalone.early_stopping import LossMonitor, SampleBatch
from foldwise.auto._standalone.tabular_network import TabularNetworkEstimator


def fit_network(
    model: TabularNetworkEstimator,
    train: SampleBatch,
    valid: SampleBatch | None,
    monitor: LossMonitor,
) -> None:
    model._fit_rounds(train, valid, monitor, network_operations)
