# cython: infer_types=True
"""A Kalman smoother whose velocity decays toward zero (an integrated Ornstein-Uhlenbeck process).

Along either axis the state is s = (position, velocity). Both axes share P = [[pp, pv], [pv, vv]].
With τ = MEMORY_S, σ² = VELOCITY_VARIANCE, and l = 1 − exp(−dt/τ), the share of the velocity that is lost:

    predict    s⁻ = F s,  P⁻ = F P Fᵀ + Q,  F = [[1, τl], [0, 1 − l]],
               Q = σ² [[τ² (2 dt/τ − 2l − l²), τl²], [τl², l (2 − l)]]
    observe    s = s⁻ + K (z − H s⁻),  P = P⁻ − K H P⁻,  K = P⁻ Hᵀ / (H P⁻ Hᵀ + R)
    look_back  s += G (s_later − s⁻),  P += G (P_later − P⁻) Gᵀ,  G = P Fᵀ (P⁻)⁻¹  (Rauch, Tung and Striebel)

A position has H = (1, 0) and R = `position_noise`. A speed u along a direction of variance d is a velocity,
with H = (0, 1) and R = 1 + u² (0.005 + d/2).
"""

from typing import NamedTuple

import cython
import numpy as np
from cython.cimports.libc.math import NAN, cos, expm1, hypot, isnan, sin
from cython.cimports.pg_retrace.core.c_types import Doubles, Index, Ints
from cython.cimports.pg_retrace.core.interrupt import check

from pg_retrace.core.schema import Array, Tracks

MEMORY_S = cython.declare(cython.double, 30)  # in this time a velocity decays to 1/e
VELOCITY_VARIANCE = cython.declare(cython.double, 50)  # m²/s², when nothing is known of it

State = cython.struct(
    x=cython.double, y=cython.double, vx=cython.double, vy=cython.double,
    pp=cython.double, pv=cython.double, vv=cython.double,
)  # fmt: skip
STATE = np.dtype([(name, float) for name in ("x", "y", "vx", "vy", "pp", "pv", "vv")])


class Smoothed(NamedTuple):
    x: Array
    y: Array
    vx: Array
    vy: Array
    sigma: Array  # of the position, along either axis


@cython.cfunc
@cython.exceptval(check=False)
def predict(s: State, dt: float, lost: float) -> State:
    kept, reach, u = 1 - lost, MEMORY_S * lost, dt / MEMORY_S
    # The closed form cancels badly for short steps, where its leading term is exact enough.
    drift = 2 * u**3 / 3 if u < 1e-3 else 2 * u - 2 * lost - lost * lost
    return State(
        s.x + reach * s.vx,
        s.y + reach * s.vy,
        kept * s.vx,
        kept * s.vy,
        s.pp + 2 * reach * s.pv + reach * reach * s.vv + VELOCITY_VARIANCE * MEMORY_S**2 * drift,
        kept * (s.pv + reach * s.vv) + VELOCITY_VARIANCE * reach * lost,
        kept * kept * s.vv + VELOCITY_VARIANCE * lost * (2 - lost),
    )


@cython.cfunc
@cython.exceptval(check=False)
def observe(s: State, dx: float, dy: float, with_p: float, with_v: float, variance: float) -> State:
    """Takes in a surprise (dx, dy) of this variance, and of these covariances with position and velocity."""
    p, v = with_p / variance, with_v / variance
    return State(
        s.x + p * dx, s.y + p * dy, s.vx + v * dx, s.vy + v * dy,
        s.pp - p * with_p, s.pv - p * with_v, s.vv - v * with_v,
    )  # fmt: skip


@cython.cfunc
@cython.exceptval(check=False)
def look_back(s: State, later: State, dt: float, lost: float) -> State:
    ahead = predict(s, dt, lost)
    kept, reach = 1 - lost, MEMORY_S * lost
    det = ahead.pp * ahead.vv - ahead.pv * ahead.pv
    a, b, c, d = s.pp + reach * s.pv, kept * s.pv, s.pv + reach * s.vv, kept * s.vv
    g00, g01 = (a * ahead.vv - b * ahead.pv) / det, (b * ahead.pp - a * ahead.pv) / det
    g10, g11 = (c * ahead.vv - d * ahead.pv) / det, (d * ahead.pp - c * ahead.pv) / det
    dx, dy, dvx, dvy = later.x - ahead.x, later.y - ahead.y, later.vx - ahead.vx, later.vy - ahead.vy
    dpp, dpv, dvv = later.pp - ahead.pp, later.pv - ahead.pv, later.vv - ahead.vv
    return State(
        s.x + g00 * dx + g01 * dvx,
        s.y + g00 * dy + g01 * dvy,
        s.vx + g10 * dx + g11 * dvx,
        s.vy + g10 * dy + g11 * dvy,
        s.pp + g00 * g00 * dpp + 2 * g00 * g01 * dpv + g01 * g01 * dvv,
        s.pv + g00 * g10 * dpp + (g00 * g11 + g01 * g10) * dpv + g01 * g11 * dvv,
        s.vv + g10 * g10 * dpp + 2 * g10 * g11 * dpv + g11 * g11 * dvv,
    )


def smooth(tracks: Tracks, position_noise: float = 9) -> Smoothed:
    """Position and velocity at every row, from the known positions and speeds. The noise is in m²."""
    track: Ints = tracks.track
    t: Doubles = tracks.t
    x: Doubles = tracks.x
    y: Doubles = tracks.y
    speed: Doubles = tracks.speed
    heading: Doubles = tracks.heading
    n: Index = t.shape[0]
    states = np.empty(n, STATE)
    state = cython.declare(State[::1], states)
    lost: Doubles = np.empty(n)
    first: Index = 0
    while first < n:
        check()
        end, known, has_speed = first, first, False
        while end < n and track[end] == track[first]:
            if isnan(x[known]):
                known = end
            has_speed = has_speed or not isnan(speed[end])
            lost[end] = -expm1((t[end - 1] - t[end]) / MEMORY_S) if end > first else 0
            end += 1
        # A speed is a velocity once it has a direction, which the first sweep supplies.
        for sweep in range(1 + has_speed):
            s = State(x[known], y[known], 0, 0, 1e7, 0, VELOCITY_VARIANCE)
            for i in range(first, end):
                if i > first:
                    s = predict(s, t[i] - t[i - 1], lost[i])
                if not isnan(x[i]):
                    s = observe(s, x[i] - s.x, y[i] - s.y, s.pp, s.pv, s.pp + position_noise)
                if sweep and not isnan(speed[i]):
                    vx, vy = state[i].vx, state[i].vy
                    moving = hypot(vx, vy) + 1e-9
                    doubt = min(1.0, state[i].vv / (moving * moving))  # of the direction, in radians²
                    vx, vy = vx / moving, vy / moving
                    # A heading that the positions contradict is more likely stuck than right.
                    agreement = NAN if isnan(heading[i]) else vx * sin(heading[i]) + vy * cos(heading[i])
                    if agreement > 0.9 - 3 * doubt:
                        trust = doubt / (doubt + 0.05)
                        vx, vy = vx + trust * (sin(heading[i]) - vx), vy + trust * (cos(heading[i]) - vy)
                        doubt *= 1 - trust
                    noise = 1 + speed[i] ** 2 * (0.005 + doubt / 2)
                    s = observe(s, speed[i] * vx - s.vx, speed[i] * vy - s.vy, s.pv, s.vv, s.vv + noise)
                state[i] = s
            for i in range(end - 2, first - 1, -1):
                state[i] = look_back(state[i], state[i + 1], t[i + 1] - t[i], lost[i + 1])
        first = end
    sigma = np.sqrt(np.maximum(states["pp"], 0))
    return Smoothed(states["x"].copy(), states["y"].copy(), states["vx"].copy(), states["vy"].copy(), sigma)
