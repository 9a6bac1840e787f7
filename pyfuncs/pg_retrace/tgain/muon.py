"""Muon (Jordan and others, 2024): momentum, with each matrix's update made nearly orthogonal.

torch.optim.Muon computes in bfloat16, which takes 17 times as long on a processor without it.
"""

import torch
from torch import Tensor

MOMENTUM = 0.9
WEIGHT_DECAY = 0.02


class Muon:
    def __init__(self, matrices: list[Tensor]) -> None:
        self._velocities = [(matrix, torch.zeros_like(matrix)) for matrix in matrices]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for matrix, velocity in self._velocities:
            assert matrix.grad is not None
            velocity.lerp_(matrix.grad, 1 - MOMENTUM)
            update = _orthogonal(matrix.grad.lerp(velocity, MOMENTUM))
            # As large as Adam's update, so that one rate serves both.
            matrix.mul_(1 - rate * WEIGHT_DECAY).sub_(update, alpha=rate * 0.2 * max(matrix.shape) ** 0.5)


def _orthogonal(matrix: Tensor) -> Tensor:
    """Newton-Schulz steps, which push every singular value toward one."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    matrix = matrix / (matrix.square().sum().sqrt() + 1e-12)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = torch.addmm(
            matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445
        )
    return matrix
