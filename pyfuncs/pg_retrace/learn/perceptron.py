"""Trains a `Network` by backpropagation.

It does without torch, which a server may lack and a refresh cannot afford. On 254,000 fixes, refreshed in
4.4 s, loading torch's optimizer takes 1.5 s and 160 MB in each backend, and its steps three times as long.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from pg_retrace.core import interrupt
from pg_retrace.core.estimate.network import Network, forward
from pg_retrace.core.schema import Array
from pg_retrace.learn import adam

Gradient = Callable[[Array, Array], Array]  # of the loss by the outputs, given the outputs and the targets

BATCH = 256
RATE, DECAY = 4.5e-3, 0.15
_ONES = np.ones(BATCH, np.float32)  # a product with them is quicker than a sum


def train(
    features: Array, targets: Array, gradient: Gradient, widths: tuple[int, ...], epochs: int
) -> Network:
    """From a fixed seed. The untrained network answers 0, so it starts as no correction at all."""
    rng = np.random.default_rng(0)
    shapes = [(inputs + 1, outputs) for inputs, outputs in pairwise((features.shape[1], *widths))]
    weights, slopes, mean, square = np.zeros((4, sum(rows * columns for rows, columns in shapes)), np.float32)
    network, layer_slopes = _layers(weights, shapes), _layers(slopes, shapes)
    for layer in network[:-1]:
        layer[:-1] = rng.normal(0, len(layer) ** -0.5, layer[:-1].shape)
    # A feature that never varies in this fleet must stay without effect when another device supplies it.
    constant = np.flatnonzero(np.ptp(features[:: len(features) // 20_000 + 1], axis=0) == 0)
    network[0][constant] = 0
    steps = epochs * len(features) // BATCH
    for step in range(steps):
        interrupt.check()
        batch = rng.integers(len(features), size=BATCH)
        values = forward(network, features.take(batch, axis=0))
        backward(network, values, gradient(values[-1], targets.take(batch, axis=0)), layer_slopes)
        layer_slopes[0][constant] = 0
        rate = RATE * min((step + 1) / 50, 1.5 - 1.5 * step / steps, 1)
        adam.update(weights, slopes, mean, square, step + 1, rate, DECAY)
    return network


def backward(network: Network, values: list[Array], slope: Array, layer_slopes: Network) -> None:
    """Fills in the gradient of a batch's summed loss by each layer, from that by the outputs."""
    for depth in reversed(range(len(network))):
        np.matmul(values[depth].T, slope, out=layer_slopes[depth][:-1])
        np.matmul(_ONES, slope, out=layer_slopes[depth][-1])
        if depth:
            slope = slope @ network[depth][:-1].T
            slope *= values[depth] > 0


def _layers(flat: Array, shapes: list[tuple[int, int]]) -> Network:
    ends = np.cumsum([rows * columns for rows, columns in shapes])
    return [part.reshape(shape) for part, shape in zip(np.split(flat, ends[:-1]), shapes, strict=True)]
