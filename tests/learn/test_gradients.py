"""The gradients and the optimizer that train HTB's networks, against torch's."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from torch.nn import functional

from pg_retrace.core.estimate.network import forward, predict
from pg_retrace.core.estimate.outcome import AHEAD, LEFT, PULL, RADIUS, RADIUS_SCALES, SPEED
from pg_retrace.learn import adam, gradients, perceptron
from pg_retrace.learn.gradients import FusionTargets, TimingTargets


def timing_loss(out, true):
    return true.weight * ((out[:, 0] - true.shift) ** 2 + true.aside**2 + 1e-3).sqrt()


def fusion_loss(out, true):
    ahead = out[:, AHEAD] + out[:, PULL] * true.pull_ahead - true.ahead
    left = out[:, LEFT] + out[:, PULL] * true.pull_left - true.left
    distance = (ahead**2 + left**2 + 1e-3).sqrt()
    excess = (distance.detach() / RADIUS_SCALES).log() - out[:, RADIUS]
    pinball = torch.maximum(0.9 * excess, -0.1 * excess)
    huber = functional.smooth_l1_loss(out[:, SPEED], true.faster, beta=0.05, reduction="none")
    return true.weight * (distance + 2 * pinball) + 3 * true.speed_weight * huber


@pytest.mark.parametrize("size", [0.03, 1])  # within the losses' rounded parts, and beyond
@pytest.mark.parametrize(
    ("gradient", "loss", "columns", "outputs"),
    [(gradients.timing, timing_loss, TimingTargets, 1), (gradients.fusion, fusion_loss, FusionTargets, 5)],
)
def test_every_weight_gets_the_gradient_of_the_stated_loss(gradient, loss, columns, outputs, size):
    rng = np.random.default_rng(0)
    features = rng.standard_normal((perceptron.BATCH, 12), np.float32)
    targets = size * rng.standard_normal((perceptron.BATCH, len(columns._fields)), np.float32)
    network = [rng.standard_normal((n + 1, m), np.float32) / 4 for n, m in pairwise((12, 16, 8, outputs))]
    network[-1] *= size
    values, slopes = forward(network, features), [np.empty_like(layer) for layer in network]
    perceptron.backward(network, values, gradient(values[-1], targets), slopes)

    layers = [torch.tensor(layer, dtype=torch.float64, requires_grad=True) for layer in network]
    out = torch.tensor(features).double()
    for layer in layers:
        out = out @ layer[:-1] + layer[-1]
        out = out if layer is layers[-1] else out.relu()
    loss(out, columns(*torch.tensor(targets).double().T)).sum().backward()
    for ours, layer in zip(slopes, layers, strict=True):
        theirs = layer.grad.numpy()
        np.testing.assert_allclose(ours, theirs, atol=1e-5 * np.abs(theirs).max())


def test_the_optimizer_is_adamw():
    rng = np.random.default_rng(0)
    weights, (mean, square) = rng.standard_normal(50, np.float32), np.zeros((2, 50), np.float32)
    theirs = torch.tensor(weights, dtype=torch.float64)
    optimizer = torch.optim.AdamW([theirs], lr=0.01, betas=(0.9, 0.99), weight_decay=0.15)
    for step in range(1, 301):
        slopes = rng.standard_normal(50, np.float32) + weights
        slopes[0] = 0  # as for a feature that never varies
        adam.update(weights, slopes, mean, square, step, 0.01, 0.15)
        theirs.grad = torch.tensor(slopes).double()
        optimizer.step()
        np.testing.assert_allclose(weights, theirs.numpy(), atol=5e-5)


def test_training_finds_the_median_and_ignores_a_feature_that_never_varied():
    rng = np.random.default_rng(0)
    features = rng.uniform(-1, 1, (20_000, 2)).astype(np.float32)
    features[:, 1] = 1
    median = np.abs(features[:, 0])
    shift = median + rng.exponential(1, len(median)) - np.log(2)  # whose mean is 0.31 higher
    targets = np.stack(TimingTargets(shift, 0 * shift, 1 + 0 * shift), axis=1, dtype=np.float32)
    network = perceptron.train(features, targets, gradients.timing, (16, 8, 1), epochs=10)
    answer = predict(network, features)
    assert np.abs(answer[:, 0] - median).mean() < 0.05
    features[:, 1] = -5
    assert (predict(network, features) == answer).all()
