"""A small multilayer perceptron. It is numpy because torch takes over a second to load in each connection."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from pg_retrace.core import interrupt
from pg_retrace.core.estimate import dense
from pg_retrace.core.schema import Array

Network = list[Array]  # a float32 matrix for each layer, whose last row is the bias
Gradient = Callable[[Array, Array], Array]  # of the loss by the outputs, given the outputs and their examples

BATCH = 256
RATE, DECAY = 4.5e-3, 0.15
BLOCK = 1024  # rows whose features and activations fit the processor's cache


def predict(network: Network, features: Array) -> Array:
    out = np.empty((len(features), network[-1].shape[1]), np.float32)
    for start in range(0, len(features), BLOCK):
        out[start : start + BLOCK] = _forward(network, features[start : start + BLOCK])[-1]
    return out


def _forward(network: Network, features: Array) -> list[Array]:
    """The input of each layer, and then the output."""
    values = [features]
    for layer in network:
        values.append(values[-1] @ layer[:-1])
        dense.activate(values[-1], layer[-1], layer is not network[-1])
    return values


def train(features: Array, gradient: Gradient, widths: tuple[int, ...], epochs: int) -> Network:
    """AdamW from a fixed seed. The untrained network answers 0, so it starts as no correction at all."""
    rng = np.random.default_rng(0)
    shapes = [(inputs + 1, outputs) for inputs, outputs in pairwise((features.shape[1], *widths))]
    weights, slopes, mean, square = np.zeros((4, sum(rows * columns for rows, columns in shapes)), np.float32)
    network, layer_slopes = _layers(weights, shapes), _layers(slopes, shapes)
    for layer in network[:-1]:
        layer[:-1] = rng.normal(0, len(layer) ** -0.5, layer[:-1].shape)
    # A feature that never varies in this fleet must stay without effect when another device supplies it.
    varies = np.ptp(features[:: len(features) // 20_000 + 1], axis=0) > 0
    network[0][:-1][~varies] = 0
    ones = np.ones(BATCH, np.float32)
    steps = epochs * len(features) // BATCH
    for step in range(steps):
        interrupt.check()
        batch = rng.integers(len(features), size=BATCH)
        values = _forward(network, features.take(batch, axis=0))
        slope = gradient(values[-1], batch)
        for depth in reversed(range(len(network))):
            np.matmul(values[depth].T, slope, out=layer_slopes[depth][:-1])
            np.matmul(ones, slope, out=layer_slopes[depth][-1])
            if depth:
                slope = slope @ network[depth][:-1].T
                slope *= values[depth] > 0
        layer_slopes[0][:-1][~varies] = 0
        dense.adam(
            weights,
            slopes,
            mean,
            square,
            step + 1,
            RATE * min((step + 1) / 50, 1.5 - 1.5 * step / steps, 1),
            DECAY,
        )
    return network


def _layers(flat: Array, shapes: list[tuple[int, int]]) -> Network:
    ends = np.cumsum([rows * columns for rows, columns in shapes])
    return [part.reshape(shape) for part, shape in zip(np.split(flat, ends[:-1]), shapes, strict=True)]
