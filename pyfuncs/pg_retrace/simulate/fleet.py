"""A day of the fleet. All of the day's trips advance together, a block at a time, so numpy does the work."""

from datetime import date, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from pg_retrace.core.schema import Array
from pg_retrace.simulate.town import MAIN_LIMIT_KMH, SIDE_LIMIT_KMH, TIMEZONE, Town, to_degrees

FIRST_DAY = date(2024, 5, 6)  # a Monday
HOURS = range(6, 22)  # each vehicle starts a trip in the first 20 minutes of each
RUSH_HOURS = (8.3, 17.3)
TRIP_REACH = 12  # blocks along each axis
SIGNAL_CYCLE_S = 80.0
STOP_LINE_M = 8.0
CORNER_SPEED = 4.5  # m/s, also that of a vehicle that has just left the stop line
NOISE_MEMORY = (0.8, 0.5, 0.3, 0.14)  # A receiver's error lingers over a few fixes. The squares sum to 1.


class Drive(NamedTuple):
    """Fixes sorted by vehicle and time, with the truth that their noise hides."""

    vehicle: Array
    t: Array  # whole seconds since 1970
    lon: Array
    lat: Array
    speed_kmh: Array
    heading_deg: Array
    true_lon: Array
    true_lat: Array


def drive_day(
    town: Town, vehicles: int, day: int = 0, every_s: int = 5, noise_m: float = 4.0, seed: int = 0
) -> Drive:
    """What the fleet reports on one day, counted from FIRST_DAY: about 1,400 fixes a vehicle by default."""
    random = np.random.default_rng([seed, day])
    today = FIRST_DAY + timedelta(days=day)
    midnight = datetime.combine(today, time(), ZoneInfo(TIMEZONE)).timestamp()
    junctions = _routes(town, *_errands(town, vehicles, random), random)
    departures = np.tile(HOURS, vehicles) * 3600 + random.integers(0, 1200, len(junctions))
    times, places, speeds = _timelines(town, junctions, departures, today.weekday() < 5, random)
    trip, t, place, velocity = _sample(times, places, speeds, every_s)

    east, north = town.bend(*place.T)
    ahead_east, ahead_north = town.bend(*(place + velocity).T)
    speed = np.hypot(ahead_east - east, ahead_north - north)
    heading = np.degrees(np.arctan2(ahead_east - east, ahead_north - north)) + random.normal(0, 3, len(t))
    east_error, north_error = (
        np.convolve(random.normal(0, noise_m, len(t)), NOISE_MEMORY, "same") for _ in "xy"
    )
    return Drive(
        (trip // len(HOURS) + 1).astype(np.int32),
        midnight + t,
        *to_degrees(east + east_error, north + north_error),
        3.6 * speed * random.normal(1, 0.02, len(t)),
        np.where(speed > 0.5, heading % 360, np.nan),
        *to_degrees(east, north),
    )


def _errands(town: Town, vehicles: int, random: np.random.Generator) -> tuple[Array, Array]:
    """Where each trip starts and ends, as (trips, 2) junctions. A trip starts where the last one ended."""
    stops = [random.integers(0, town.blocks + 1, (vehicles, 2))]
    for _ in HOURS:
        low, high = np.maximum(stops[-1] - TRIP_REACH, 0), np.minimum(stops[-1] + TRIP_REACH, town.blocks)
        choices = random.integers(low, high + 1, (4, vehicles, 2))
        farthest = np.abs(choices - stops[-1]).sum(axis=2).argmax(axis=0)
        stops.append(choices[farthest, np.arange(vehicles)])
    chain = np.stack(stops, axis=1)
    return chain[:, :-1].reshape(-1, 2), chain[:, 1:].reshape(-1, 2)


def _routes(town: Town, origins: Array, goals: Array, random: np.random.Generator) -> Array:
    """(trips, steps, 2) junctions. Drivers like main roads and going straight; an ended trip stands still."""
    path = [origins]
    axis = random.integers(0, 2, len(origins))
    for _ in range(np.abs(goals - origins).sum(axis=1).max() + 1):
        towards = np.sign(goals - path[-1])
        appeal = np.where(town.is_main[path[-1][:, ::-1]], 12.0, 1.0) * np.where(np.eye(2)[axis], 8.0, 1.0)
        appeal *= towards != 0
        axis = (random.random(len(origins)) * appeal.sum(axis=1) >= appeal[:, 0]).astype(int)
        path.append(path[-1] + towards * np.eye(2, dtype=int)[axis])
    return np.stack(path, axis=1)


def _timelines(
    town: Town, junctions: Array, departures: Array, workday: bool, random: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Each trip's knots: time, place on the straight grid, and speed. Between two, acceleration is even."""
    trips = len(junctions)
    corners = town.offsets[[0, 1], junctions]
    moves = np.diff(junctions, axis=1)
    temper = random.normal(1, 0.06, trips)
    times, places, speeds = [departures.astype(float)], [corners[:, 0]], [np.zeros(trips)]

    def reach(place: Array, speed: Array) -> None:
        metres = np.abs(place - places[-1]).sum(axis=1)
        times.append(times[-1] + 2 * metres / np.maximum(speeds[-1] + speed, 1e-9))
        places.append(place)
        speeds.append(speed)

    def wait(seconds: Array) -> None:
        times.append(times[-1] + seconds)
        places.append(places[-1])
        speeds.append(speeds[-1])

    for step in range(moves.shape[1] - 1):
        move, start, end = moves[:, step], corners[:, step], corners[:, step + 1]
        driving, axis = move.any(axis=1), (move[:, 1] != 0).astype(int)
        block = (axis, *np.minimum(junctions[:, step], junctions[:, step + 1]).T)
        junction = tuple(junctions[:, step + 1].T)
        main = town.is_main[junctions[np.arange(trips), step, 1 - axis]]
        rush = workday * sum(np.exp(-((times[-1] / 3600 - peak) ** 2) / 1.5) for peak in RUSH_HOURS)
        cruise = np.where(main, MAIN_LIMIT_KMH, SIDE_LIMIT_KMH) / 3.6 * town.free_flow[block] * temper
        cruise *= (1 - rush * town.rush_slowdown[block] * np.where(main, 1, 0.4)) * random.normal(
            1, 0.05, trips
        )

        halts = driving & town.has_stop[block] & (random.random(trips) < 0.6)
        reach(start + 0.25 * (end - start), cruise)
        reach(start + 0.5 * (end - start), cruise * ~halts)
        wait(halts * random.uniform(10, 30, trips))
        reach(start + 0.75 * (end - start), cruise)

        # Each axis has green for half of the cycle. A driver decides on the last quarter of the block.
        stop_line = end - STOP_LINE_M * move
        arrival = times[-1] + np.abs(stop_line - places[-1]).sum(axis=1) / cruise
        phase = (arrival / SIGNAL_CYCLE_S + town.signal_phase[junction] + axis / 2) % 1
        red = driving & town.has_signal[junction] & (phase > 0.5)
        straight_on = (move == moves[:, step + 1]).all(axis=1)
        through = np.where(straight_on & ~red, cruise, np.minimum(cruise, CORNER_SPEED))
        reach(stop_line, through * ~red)
        wait(red * np.maximum(arrival + (1 - phase) * SIGNAL_CYCLE_S - times[-1], 0))
        reach(end, through)
    return np.stack(times, axis=1), np.stack(places, axis=1), np.stack(speeds, axis=1)


def _sample(times: Array, places: Array, speeds: Array, every_s: int) -> tuple[Array, Array, Array, Array]:
    """Trip, time, place and velocity at each tick of the receivers."""
    ticks = np.ceil((times[:, -1] - times[:, 0]) / every_s).astype(int)
    trip = np.repeat(np.arange(len(times)), ticks)
    t = times[trip, 0] + every_s * (np.arange(len(trip)) - np.repeat(np.cumsum(ticks) - ticks, ticks))
    # Laid end to end on one time axis, all trips take a single search.
    shift = np.arange(len(times)) * 2 * 86400.0
    knot = np.searchsorted((times + shift[:, None]).ravel(), t + shift[trip], side="right") - 1
    knot = np.minimum(knot, (trip + 1) * times.shape[1] - 2)
    times, places, speeds = times.ravel(), places.reshape(-1, 2), speeds.ravel()
    elapsed = t - times[knot]
    share = elapsed / np.maximum(times[knot + 1] - times[knot], 1e-9)
    speed = speeds[knot] + share * (speeds[knot + 1] - speeds[knot])
    direction = np.sign(places[knot + 1] - places[knot])
    place = places[knot] + direction * (elapsed * (speeds[knot] + speed) / 2)[:, None]
    return trip, t, place, direction * speed[:, None]
