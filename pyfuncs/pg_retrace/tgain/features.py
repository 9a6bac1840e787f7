"""What the generator reads about a row, in terms that hold anywhere on earth and at any heading.

Positions are complex numbers, x + iy. A row's *gap* runs from the known fix before it to the known
fix after it, and its frame points along that gap. A *leg* joins two consecutive known fixes.
"""

from typing import NamedTuple

import numpy as np

from pg_retrace.core.estimate.gaps import survey
from pg_retrace.core.estimate.smoother import smooth
from pg_retrace.core.schema import Array, Tracks

LEGS = 3  # on each side of a gap
MOVES = 2 * LEGS + 9
SPEED_MOVES = 4
LEG_FEATURES, SPEED_FEATURES, CLOCK_FEATURES, ROW_FEATURES = 5, 9, 14, 8
FEATURES = 2 * MOVES + SPEED_MOVES + 2 * LEGS * LEG_FEATURES + SPEED_FEATURES + CLOCK_FEATURES + ROW_FEATURES

SHORTEST_S = 0.1  # fixes may share a timestamp
ENDLESS_S = 1e4  # the open side of a leading or trailing gap


class Rows(NamedTuple):
    """The generator's input, and the means to turn its output into metres."""

    features: Array  # float32 (rows, FEATURES)
    moves: Array  # float32 (rows, 2, MOVES): corrections to choose from, along and across, in scales
    speed_moves: Array  # float32 (rows, SPEED_MOVES), in m/s
    frame: Array  # complex, of length one
    scale: Array  # metres: about how wrong the smoother may be


def _hop(neighbour: Array, rows: Array) -> tuple[Array, Array]:
    """Each row's entry in a column of `Gaps`, and whether it has one. If not, the row itself stands in."""
    found = neighbour[rows]
    return np.where(found >= 0, found, rows), found >= 0


class Scene:
    """Tracks with their smooth interpolant, ready to describe any of their rows."""

    def __init__(self, tracks: Tracks) -> None:
        smoothed = smooth(tracks)
        self.tracks = tracks
        self.known = ~np.isnan(tracks.x)
        self.smooth = smoothed.x + 1j * smoothed.y
        self.velocity = smoothed.vx + 1j * smoothed.vy
        self._position = np.where(self.known, tracks.x + 1j * tracks.y, self.smooth)
        gaps = survey(tracks)
        self._fixes = {-1: gaps.before, 1: gaps.after}  # by the side
        self._reports = {-1: gaps.previous, 1: gaps.following}
        self._speeds = {-1: gaps.speed_before, 1: gaps.speed_after}
        # Devices that log by distance, or whose clock jitters, say more by a row's number than by its time.
        self._number = gaps.rank
        self._has_speed, self._has_heading = ~np.isnan(tracks.speed), ~np.isnan(tracks.heading)
        self.reports_speed = ~np.isnan(gaps.speed)
        self._speed = np.where(self.reports_speed, gaps.speed, np.abs(self.velocity))
        self._odometer = survey(tracks._replace(speed=self._speed)).odometer
        course = np.where(self._has_heading, np.pi / 2 - tracks.heading, np.angle(self.velocity))
        self._course = np.exp(1j * course)

    def describe(self, rows: Array) -> Rows:
        gap = self._gap(rows)
        leg_moves, leg_features = self._legs(rows, gap)
        speed_moves, speed_features = self._speed_channel(rows, gap)
        moves = np.stack([*leg_moves, *self._gap_moves(rows, gap)]) * gap.frame.conj()
        spread = np.sqrt((moves.real**2 + moves.imag**2).mean(0))
        scale = 0.2 + spread + 0.05 * gap.reach * (1 + np.abs(gap.velocity))
        moves = moves / scale
        velocity = self.velocity[rows] * gap.frame.conj()
        columns = [
            *moves.real,
            *moves.imag,
            *np.arcsinh(speed_moves),
            *leg_features,
            *speed_features,
            *self._clock(rows, gap),
            self.known[rows],  # the mask
            np.log(scale) / 2,
            np.arcsinh(np.abs(gap.velocity)) / 2,
            np.abs(gap.velocity).clip(max=60) / 10,
            np.arcsinh(np.abs(gap.chord)) / 3,
            np.arcsinh(np.abs(gap.chord) / gap.reports) / 2,
            np.arcsinh(velocity.real - np.abs(gap.velocity)),
            np.arcsinh(velocity.imag),
        ]
        return Rows(
            np.array(columns, np.float32).T,
            np.array([moves.real, moves.imag], np.float32).transpose(2, 0, 1),
            np.array(speed_moves, np.float32).T,
            gap.frame,
            scale,
        )

    def _gap(self, rows: Array) -> "_Gap":
        t = self.tracks.t
        (before, has_before), (after, has_after) = (_hop(self._fixes[side], rows) for side in (-1, 1))
        closed = has_before & has_after
        since = np.where(has_before, t[rows] - t[before], ENDLESS_S) + SHORTEST_S / 100
        until = np.where(has_after, t[after] - t[rows], ENDLESS_S) + SHORTEST_S / 100
        share = since / (since + until)
        before, after = np.where(has_before, before, after), np.where(has_after, after, before)
        chord = self._position[after] - self._position[before]
        reports = np.maximum(self._number[after] - self._number[before], 1)
        numbered = closed & ~self.tracks.added[rows]
        return _Gap(
            before=before,
            after=after,
            closed=closed,
            since=since,
            until=until,
            share=share,
            reach=share * until,
            reports=reports,
            report_share=np.where(numbered, (self._number[rows] - self._number[before]) / reports, share),
            chord=chord,
            velocity=chord / np.maximum(since + until, SHORTEST_S),
            frame=np.exp(1j * np.angle(np.where(chord != 0, chord, self.velocity[rows]))),
        )

    def _legs(self, rows: Array, gap: "_Gap") -> tuple[list[Array], list[Array]]:
        """How far the row would lie off the chord if each nearby leg's velocity carried on."""
        t, moves, features = self.tracks.t, [], []
        for side in (-1, 1):
            near, _ = _hop(self._fixes[side], rows)
            for nth in range(1, LEGS + 1):
                far, exists = _hop(self._fixes[side], near)
                seconds = np.maximum(side * (t[far] - t[near]), SHORTEST_S)
                reports = np.maximum(side * (self._number[far] - self._number[near]), 1)
                leg = side * (self._position[far] - self._position[near]) * exists
                change = (leg / seconds - gap.velocity) * exists
                moves.append(-side * change * gap.reach / nth)
                if nth == 1:
                    reach = gap.reports * gap.report_share * (1 - gap.report_share)
                    moves.append(-side * (leg / reports - gap.chord / gap.reports) * exists * reach / 2)
                change = change * gap.frame.conj()
                features += [
                    np.arcsinh(change.real),
                    np.arcsinh(change.imag),
                    np.arcsinh(np.abs(leg) / seconds) / 2,
                    (np.log(seconds) - 1) * exists,
                    np.log(reports) - ~exists,
                ]
                near = far
        return moves, features

    def _gap_moves(self, rows: Array, gap: "_Gap") -> list[Array]:
        """Other ways to cross the gap: by the line, by row number, by reported speeds and headings."""
        line = self._position[gap.before] + gap.share * gap.chord
        travelled = self._odometer[gap.after] - self._odometer[gap.before]
        so_far = self._odometer[rows] - self._odometer[gap.before]
        by_speed = np.where(gap.closed, (so_far + gap.share) / (travelled + 1), gap.share)
        ends = [
            (self._speed[end] * self._course[end] - gap.velocity) * weight * gap.reach
            for end, weight in ((gap.before, 1 - gap.share), (gap.after, -gap.share))
        ]
        return [
            line - self.smooth[rows],
            (gap.report_share - gap.share) * gap.chord,
            (by_speed - gap.share) * gap.chord,
            *ends,
            self._position[rows] - self.smooth[rows],
            (self._position - self.smooth)[gap.before] * (1 - gap.share)
            + (self._position - self.smooth)[gap.after] * gap.share,
        ]

    def _speed_channel(self, rows: Array, gap: "_Gap") -> tuple[list[Array], list[Array]]:
        """What reported speeds and headings add to the smoother's."""
        smooth_speed = np.abs(self.velocity[rows])
        moves = [self._speed[rows] - smooth_speed, np.abs(gap.velocity) - smooth_speed]
        features = [self._has_speed[rows], self._has_heading[rows]]
        for side in (-1, 1):
            other, exists = _hop(self._speeds[side], rows)
            moves.append((self._speed[other] - smooth_speed) * exists)
            features += [
                np.arcsinh(self._speed[other]) / 2 * exists,
                exists / (1 + np.abs(self.tracks.t[other] - self.tracks.t[rows]) / 4),
            ]
        for end in (gap.before, rows, gap.after):
            features.append(
                np.arcsinh(3 * (self._course[end] * gap.frame.conj()).imag) * self._has_heading[end]
            )
        return moves, features

    def _clock(self, rows: Array, gap: "_Gap") -> list[Array]:
        t, added = self.tracks.t, self.tracks.added[rows]
        interval = np.maximum(gap.since + gap.until, SHORTEST_S) / gap.reports
        features = [
            added,
            gap.closed,
            2 * gap.share - 1,
            4 * gap.share * (1 - gap.share),
            np.arcsinh(8 * (gap.report_share - gap.share)),
            np.log(gap.reports),
            np.log1p(gap.since) - 2,
            np.log1p(gap.until) - 2,
            np.log1p(gap.reach) - 1,
            (np.log(interval) - 1) * gap.closed,
        ]
        for side in (-1, 1):
            other, exists = _hop(self._reports[side], rows)
            seconds = np.maximum(np.abs(t[other] - t[rows]), SHORTEST_S)
            features += [
                (np.log(seconds) - 1) * (exists & ~added),
                np.arcsinh(3 * np.log(seconds / interval)) * (exists & ~added & gap.closed),
            ]
        return features


class _Gap(NamedTuple):
    before: Array  # rows of the known fixes at its ends; an open gap has the same at both
    after: Array
    closed: Array
    since: Array  # seconds
    until: Array
    share: Array  # of the gap's time that has passed
    reach: Array  # seconds for which a change of velocity at one end moves this row
    reports: Array  # steps of the device within the gap
    report_share: Array
    chord: Array
    velocity: Array  # along the chord
    frame: Array
