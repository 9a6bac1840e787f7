"""A small multilayer perceptron with rectified hidden layers."""

import numpy as np

from pg_retrace.core.estimate import dense
from pg_retrace.core.schema import Array

Network = list[Array]  # a float32 matrix for each layer, whose last row is the bias
BLOCK = 1024  # rows whose features and activations fit the processor's cache


def predict(network: Network, features: Array) -> Array:
    out = np.empty((len(features), network[-1].shape[1]), np.float32)
    for start in range(0, len(features), BLOCK):
        out[start : start + BLOCK] = forward(network, features[start : start + BLOCK])[-1]
    return out


def forward(network: Network, features: Array) -> list[Array]:
    """The input of each layer, and then the output."""
    values = [features]
    for layer in network:
        values.append(values[-1] @ layer[:-1])
        dense.activate(values[-1], layer[-1], layer is not network[-1])
    return values
