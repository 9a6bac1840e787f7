"""Made-up tracks of walkers, cyclists, vehicles and ships, recorded by all sorts of receivers.

They move in open space: TGAIN learns how things move and how receivers err, and never sees a road.
"""

import numpy as np

from pg_retrace.core.arrays import concatenate
from pg_retrace.core.schema import Array, Tracks

SECONDS = 1500
MOST_FIXES = 256  # of a track, so that the fastest receivers do not drown the others

# share, top speed m/s, acceleration m/s², metres between turns, metres between stops, turning radius m
MOVERS = np.array(
    [
        (0.12, 1.4, 0.6, 60, 200, 2),  # on foot
        (0.10, 4.5, 0.6, 200, 500, 6),  # bicycle
        (0.16, 10, 0.9, 700, 350, 15),  # bus
        (0.42, 13, 1.2, 600, 600, 14),  # car in town
        (0.15, 23, 0.8, 2500, 4000, 90),  # motorway or rail
        (0.05, 7, 0.05, 2500, 20000, 300),  # ship
    ]
)
INTERVALS_S = {1: 0.13, 2: 0.22, 3: 0.15, 5: 0.27, 10: 0.12, 15: 0.05, 30: 0.04, 60: 0.02}


def tracks(count: int, rng: np.random.Generator) -> Tracks:
    velocity = _move(count, rng)
    return concatenate([_record(track, velocity[track], rng) for track in range(count)])


def _move(count: int, rng: np.random.Generator) -> Array:
    """Complex velocities, (tracks, SECONDS)."""
    kinds = MOVERS[rng.choice(len(MOVERS), count, p=MOVERS[:, 0]), 1:]
    top, power, turn_every, stop_every, radius = (
        kinds * rng.lognormal(0, (0.25, 0.3, 0.6, 0.6, 0.4), kinds.shape)
    ).T
    restless, winding = rng.lognormal(-1.9, 0.6, count), rng.lognormal(-3.7, 0.8, count) / radius
    heading, speed = rng.uniform(0, 2 * np.pi, count), top * rng.random(count)
    to_turn, to_stop = rng.exponential(turn_every), rng.exponential(stop_every)
    acceleration, waiting, turn_left, turn_rate, mood, bend, sway = np.zeros((7, count))
    traffic = np.ones(count)
    velocity = np.empty((count, SECONDS), complex)
    for second in range(SECONDS):
        noise = rng.standard_normal((4, count))
        mood += -mood / 12 + restless * 0.4 * noise[0]
        traffic = np.where(rng.random(count) < 1 / 90, rng.beta(2.5, 1, count) * 1.2, traffic)
        cornering = np.sqrt(1.5 * power * radius)
        limits = [
            top * traffic * np.exp(mood),
            np.sqrt(cornering**2 + 1.4 * power * np.where(turn_left == 0, to_turn.clip(min=0), 0)),
            np.sqrt(1.4 * power * (to_stop - 1.5 * speed).clip(min=0)),
        ]
        wanted = np.clip(
            (np.min(limits, axis=0) - speed) / 2.5,
            -1.8 * power,
            power * (1.3 - 0.7 * speed / top).clip(min=0.1),
        )
        acceleration += 0.55 * (wanted - acceleration) + restless * power * 0.6 * noise[1]
        speed = np.where(waiting > 0, 0, (speed + acceleration).clip(min=0))
        to_turn, to_stop, waiting = to_turn - speed, to_stop - speed, waiting - 1

        arrived = (to_stop < 3) & (speed < 0.5)
        waiting[arrived] = rng.lognormal(2.6, 1, arrived.sum())
        # A queue moves up in short steps.
        to_stop[arrived] = 3 + rng.exponential(np.where(rng.random(count) < 0.3, 25, stop_every)[arrived])
        turning = to_turn < 0
        angle = rng.choice([np.pi / 2, 0.5, np.pi], turning.sum(), p=[0.6, 0.34, 0.06])
        turn_left[turning] = angle * rng.lognormal(0, 0.15, len(angle)) * rng.choice([-1, 1], len(angle))
        to_turn[turning] = rng.exponential(turn_every[turning])
        turned = np.clip(turn_left, -speed / radius, speed / radius)
        turn_left -= turned
        turn_rate += 0.6 * (turned - turn_rate)
        bend += (
            -bend * (speed / (8 * radius)).clip(max=1) + winding * np.sqrt(speed / (4 * radius)) * noise[2]
        )
        sway += -sway / 3 + restless * noise[3]  # changing lanes, in m/s sideways
        heading += turn_rate + bend * speed * (traffic < 0.8)
        velocity[:, second] = speed * np.exp(1j * (heading + sway / (speed + 2)))
    return velocity


def _record(track: int, velocity: Array, rng: np.random.Generator) -> Tracks:
    clock = np.arange(SECONDS, dtype=np.float64)
    moving = np.abs(velocity) > 0.2
    # Most receivers hold their position while they stand.
    drift = _wander(rng, rng.uniform(3, 40))[np.cumsum(moving) - 1 if rng.random() < 0.6 else slice(None)]
    path = np.cumsum(velocity) - velocity / 2 + drift * rng.lognormal(0.5, 0.8)
    taken, stamped = _schedule(path, rng)
    count = len(taken)

    def scatter(size: float) -> Array:
        return size * (rng.standard_t(3, count) + 1j * rng.standard_t(3, count))

    position = np.interp(taken, clock, path)
    position += scatter(rng.lognormal(-1.3, 1.1)) * (moving[taken.astype(int)] | (rng.random() < 0.4))
    position += scatter(8) * (rng.random(count) < rng.choice([0, 0.003, 0.02]))  # reflections
    grid = rng.choice([0.1, 1, 10], p=[0.55, 0.42, 0.03])
    position = np.round(position * np.exp(1j * (turn := rng.uniform(0, 2 * np.pi))) / grid) * grid

    measured = np.interp(taken - rng.choice([0, 0.5, 1, 2]) * rng.random(), clock, velocity) * np.exp(
        1j * turn
    )
    measured += scatter(rng.lognormal(-2.3, 0.8)) * (measured != 0)
    has_speed = rng.random() < 0.45
    speed = np.abs(measured) * rng.normal(1, 0.01) if has_speed else np.full(count, np.nan)
    step = np.radians(rng.choice([1, 45], p=[0.92, 0.08]))
    heading = np.round((np.pi / 2 - np.angle(measured)) / step) * step
    if not has_speed or rng.random() < 0.25:
        heading[:] = np.nan
    number = np.full(count, track, np.int32)
    stamped = stamped + track * SECONDS  # held-out tracks are told by their starting times
    added, blur = np.zeros(count, bool), np.zeros(count)
    return Tracks(number, stamped, position.real, position.imag, speed, heading, added, blur)


def _wander(rng: np.random.Generator, memory_s: float) -> Array:
    """Complex noise of about unit size that changes over `memory_s`."""
    kernel = np.exp(-np.arange(4 * memory_s) / memory_s) * (1 - np.exp(-np.arange(4 * memory_s) / 2))
    white = rng.standard_normal((SECONDS + len(kernel) - 1, 2)) @ [1, 1j]
    return np.convolve(white, kernel / np.linalg.norm(kernel), "valid")


def _schedule(path: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """When fixes are taken, and the times that they are stamped with."""
    interval = rng.choice(list(INTERVALS_S), p=list(INTERVALS_S.values()))
    style = rng.random()
    if style < 0.25:  # by distance, or whenever the velocity has changed enough
        taken = np.arange(0, SECONDS, rng.choice([1, 2]))
        order = rng.choice([1, 2], p=[0.6, 0.4])
        change = np.abs(np.diff(path[taken], order, prepend=[path[0]] * order))
        odometer = np.cumsum(change) + taken * rng.uniform(0.05, 0.5)
        taken = taken[np.diff(odometer // (interval * odometer[-1] / SECONDS), prepend=-1) > 0]
    elif style < 0.45:  # at uneven times
        taken = np.cumsum(np.ceil(interval * rng.lognormal(-0.3, rng.uniform(0.2, 0.8), SECONDS)))
    else:
        taken = np.arange(0, SECONDS, interval)
    taken = taken[(taken < SECONDS - 1) & (rng.random(len(taken)) >= rng.choice([0, 0.03, 0.2]))]
    taken = taken[:MOST_FIXES].astype(np.float64)
    stamped = taken
    if (jitter := rng.random()) < 0.2:  # stamped on arrival
        stamped = taken + np.round(rng.exponential(rng.uniform(0.1, 0.8), len(taken)))
    elif jitter < 0.45:  # the newest position at the time, which may be stale
        taken = np.sort(taken - (rng.random(len(taken)) < rng.uniform(0, 0.3)) * rng.uniform(0.3, 1.2)).clip(
            min=0
        )
    rising = np.diff(np.maximum.accumulate(stamped), prepend=-1) > 0
    return taken[rising], stamped[rising]
