"""The smoother against the textbook: full matrices, and a step derived from the differential equation."""

import numpy as np
import pytest
from scipy.linalg import expm

from pg_retrace.core.arrays import concatenate
from pg_retrace.core.estimate.smoother import smooth
from pg_retrace.core.schema import Tracks

MEMORY_S, VELOCITY_VARIANCE, POSITION_NOISE = 30, 50, 4
POSITION, VELOCITY = np.eye(4)[:2], np.eye(4)[2:]  # of the state (x, y, vx, vy)


def step(dt):
    """F and Q of dv = -v / MEMORY_S dt + noise, by Van Loan's method."""
    drift = POSITION.T @ VELOCITY - VELOCITY.T @ VELOCITY / MEMORY_S
    noise = VELOCITY.T @ VELOCITY * 2 * VELOCITY_VARIANCE / MEMORY_S
    blocks = expm(dt * np.block([[-drift, noise], [np.zeros((4, 4)), drift.T]]))
    return blocks[4:, 4:].T, blocks[4:, 4:].T @ blocks[:4, 4:]


def rauch_tung_striebel(t, start, observations):
    """`observations` has a list of (H, z, variance) for each time."""
    s, P = np.r_[start, 0, 0], np.diag([1e7, 1e7, VELOCITY_VARIANCE, VELOCITY_VARIANCE])
    steps, states = [step(dt) for dt in np.diff(t, prepend=t[0])], []
    for (F, Q), seen in zip(steps, observations, strict=True):
        s, P = F @ s, F @ P @ F.T + Q
        for H, z, variance in seen:
            K = P @ H.T @ np.linalg.inv(H @ P @ H.T + variance * np.eye(2))
            s, P = s + K @ (z - H @ s), P - K @ H @ P
        states.append((s, P))
    for i in reversed(range(len(t) - 1)):
        (s, P), (later_s, later_P), (F, Q) = states[i], states[i + 1], steps[i + 1]
        G = P @ F.T @ np.linalg.inv(F @ P @ F.T + Q)
        states[i] = s + G @ (later_s - F @ s), P + G @ (later_P - F @ P @ F.T - Q) @ G.T
    return states


def textbook(trip):
    """x, y, vx, vy and sigma."""
    places = np.column_stack([trip.x, trip.y])
    start = places[~np.isnan(trip.x)][0]
    observations = [[] if np.isnan(z[0]) else [(POSITION, z, POSITION_NOISE)] for z in places]
    first_pass = rauch_tung_striebel(trip.t, start, observations)
    for seen, (s, P), speed, heading in zip(observations, first_pass, trip.speed, trip.heading, strict=True):
        if np.isnan(speed):
            continue
        direction, doubt = s[2:] / np.hypot(*s[2:]), min(1, P[2, 2] / (s[2:] @ s[2:]))
        reported = np.array([np.sin(heading), np.cos(heading)])
        if direction @ reported > 0.9 - 3 * doubt:
            gain = doubt / (doubt + 0.05)
            direction, doubt = direction + gain * (reported - direction), doubt * (1 - gain)
        seen.append((VELOCITY, speed * direction, 1 + speed**2 * (0.005 + doubt / 2)))
    return np.array([[*s, np.sqrt(P[0, 0])] for s, P in rauch_tung_striebel(trip.t, start, observations)]).T


def drive(number, steps_s, readings):
    """Round a bend at 10 m/s. A third of the positions are lost, among them the first and the last."""
    rng, rows = np.random.default_rng(number), 60
    t = rng.choice(steps_s, rows).cumsum()
    x, y = 500 * np.array([np.sin(t / 50), -np.cos(t / 50)]) + rng.normal(0, 2, (2, rows))
    speed = np.where((rng.random(rows) < 0.7) & ("speed" in readings), rng.normal(10, 0.5, rows), np.nan)
    heading = np.pi / 2 - t / 50 + rng.choice([0.05, -0.05, 3, np.nan], rows)
    heading = np.where("heading" in readings, heading, np.nan)
    lost = np.r_[True, rng.random(rows - 2) < 0.3, True]
    x[lost] = y[lost] = np.nan
    return Tracks(
        np.full(rows, number, np.int32), t, x, y, speed, heading, np.zeros(rows, bool), np.zeros(rows)
    )


@pytest.mark.parametrize("readings", [(), ("speed",), ("speed", "heading")])
@pytest.mark.parametrize("steps_s", [[1.0], [0.01, 0.02, 0.5, 5], [2.0, 30, 120]])
def test_the_smoother_is_the_textbooks(steps_s, readings):
    trips = [drive(number, steps_s, readings) for number in range(3)]
    expected = np.concatenate([textbook(trip) for trip in trips], axis=1)
    np.testing.assert_allclose(smooth(concatenate(trips), POSITION_NOISE), expected, rtol=0, atol=1e-4)
