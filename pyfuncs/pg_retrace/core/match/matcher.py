# cython: infer_types=True
"""The hidden Markov map matcher. Costs are minus log odds.

Each key fix has a layer of states: a spot on each nearby road, and one for being off the roads. One
A* search from all of a layer's states at once finds the best way into each state of the next. A break, at
a fixed price, joins any two states, so a fault in the map never forces a detour.

For a fix d metres from a road and at an angle θ to it, and a step of g metres in a straight line and dt
seconds, which is driven as m = Σ m_r metres over roads r, at most max(50 dt, 1.3 g) + 100:

    state  2.5 ln(1 + (d / NOISE_M)²) + AGAINST_HEADING (1 − cos θ), or OFF_ROAD    (Student's t, 4 degrees)
    way    (Σ detour_r m_r − g + 2 max(g − m, 0)) / (8 + 0.1 g + 0.5 dt) − Σ ln(odds of each turn)
    break  g / 250, plus JUMP from road to road, or EXIT onto or off the roads

NOISE_M grows for rounded fixes. A way's dt is at most max(300, g / 4). The detours and the odds come from
the map in `graph.build`, and from history in `streets.lay_over`.
"""

from typing import Any, NamedTuple

import cython
import numpy as np
from cython.cimports.libc.math import NAN, cos, fabs, isnan, log, sin, sqrt, sqrtf
from cython.cimports.pg_retrace.core.c_types import Bytes, Doubles, Floats, Index, Ints
from cython.cimports.pg_retrace.core.interrupt import check
from cython.cimports.pg_retrace.core.roads.nearby import Finder
from cython.cimports.pg_retrace.core.roads.records import Entry, Label, Link, Piece, State

from pg_retrace.core.roads.graph import LINK
from pg_retrace.core.schema import Array, Tracks

SEARCH_M = cython.declare(cython.double, 70)
STRIDE_M = cython.declare(cython.double, 160)
NOISE_M = cython.declare(cython.double, 20)  # the scale of a heavy-tailed distance from fix to road
MAX_BLUR_M = cython.declare(cython.double, 60)  # coarser fixes than this would fit any street
OFF_ROAD = cython.declare(cython.double, 5)  # the cost of a fix off the roads; that of one 50 m beside them
EXIT = cython.declare(cython.double, 6)  # of leaving the roads, or coming back
JUMP = cython.declare(cython.double, 16)  # of a break between two roads
TURN_BACK = cython.declare(cython.double, 6)  # of a U-turn between junctions
AGAINST_HEADING = cython.declare(cython.double, 2)  # of a road at right angles to the reported heading
HASTE = cython.declare(cython.double, 1.2)  # overstating the way to go narrows the search at no measured cost
MAX_SEARCHED = cython.declare(Index, 200_000)  # roads, for one step; a country's map may hold no way at all

# How a state is reached from its parent.
BREAK = cython.declare(cython.int, -1)
ALONG = cython.declare(cython.int, -2)
U_TURN = cython.declare(cython.int, -3)
PIECE = np.dtype([("road", "i4"), ("part", "i4"), ("enter", "f8"), ("leave", "f8")])


class Pieces(NamedTuple):
    """The stretches of road that were driven, in order. Those of one part join up."""

    road: Array
    enter: Array  # offsets along the road
    leave: Array
    part: Array


class Anchors(NamedTuple):
    """The key fixes that a route was found by."""

    row: Array
    piece: Array  # -1 off the roads
    offset: Array  # along that piece's road


def doubled(rows: Array) -> Array:
    return np.concatenate([rows, np.zeros_like(rows)])


@cython.cfunc
@cython.exceptval(check=False)
def end_of_straight(track: Ints, t: Doubles, x: Doubles, y: Doubles, start: Index) -> Index:
    """The furthest key that the vehicle reached in a straight line, so that those on the way add nothing."""
    end: Index = start + 1
    while end + 1 < t.shape[0] and track[end + 1] == track[start] and t[end + 1] - t[start] < 25:
        px, py, dx, dy = x[end] - x[start], y[end] - y[start], x[end + 1] - x[start], y[end + 1] - y[start]
        squared = dx * dx + dy * dy
        if not 0 < px * dx + py * dy <= squared < STRIDE_M**2 or (px * dy - py * dx) ** 2 > 6**2 * squared:
            break
        end += 1
    return end


@cython.cfunc
@cython.exceptval(check=False)
def departure(t: Doubles, parked: Bytes, row: Index, next_row: Index) -> float:
    """When the vehicle left a key's row. The time that it was parked there allows no detour."""
    while row + 1 < next_row and parked[row] and parked[row + 1]:
        row += 1
    return t[row]


@cython.final
@cython.cclass
class Matcher:
    finder = cython.declare(Finder, visibility="readonly")
    length: Doubles
    links: Link[::1]
    twin: Ints
    first_turn: Ints
    turn_to: Ints
    turn_cost: Floats
    labels: Label[::1]
    search: cython.int
    heap: Entry[::1]
    heap_size: Index
    states: State[::1]
    state_count: Index
    via_roads: Ints
    via_size: Index
    layer: State[17]
    emission: cython.double[17]
    count: Index  # of the new layer's states on roads
    targets: cython.ulonglong  # a bit for each of those roads, by its last six bits
    goal_x: cython.float
    goal_y: cython.float
    goal_radius: cython.float
    straight: float
    longest: float
    per_metre: cython.float
    per_metre_to_go: cython.float
    beam: float
    bound: cython.float
    pieces: Piece[::1]
    piece_count: Index
    parts: Index

    def __init__(self, graph: Any, turn_cost: Array, link: Array) -> None:
        self.finder = Finder(graph)
        self.length, self.twin = graph.length, graph.twin
        self.links = link.view(LINK)[:, 0]
        self.first_turn, self.turn_to = graph.first_turn, graph.turn_to
        self.turn_cost = turn_cost
        self.labels = np.zeros(len(link), np.dtype("i4,i4,i4,f4,f4", align=True))
        self.heap = np.zeros(256, np.dtype("f4,f4,i4", align=True))
        self.states = np.zeros(256, np.dtype("i4,i4,i4,f4,f8", align=True))
        self.via_roads = np.zeros(256, np.int32)

    @cython.cfunc
    @cython.exceptval(-1)
    def push(self, entry: Entry) -> cython.int:
        if self.heap_size == self.heap.shape[0]:
            self.heap = doubled(self.heap.base)
        at = self.heap_size
        self.heap_size += 1
        while at > 0 and self.heap[(at - 1) >> 1].priority > entry.priority:
            self.heap[at] = self.heap[(at - 1) >> 1]
            at = (at - 1) >> 1
        self.heap[at] = entry
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def drop_top(self) -> cython.void:
        self.heap_size -= 1
        last = self.heap[self.heap_size]
        at: Index = 0
        while 2 * at + 1 < self.heap_size:
            child: Index = 2 * at + 1
            child += cython.cast(Index, self.heap[child + 1].priority < self.heap[child].priority)
            if self.heap[child].priority >= last.priority:
                break
            self.heap[at] = self.heap[child]
            at = child
        self.heap[at] = last

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def to_go(self, link: cython.pointer[Link]) -> cython.float:
        """About the least that the way from the end of a road to the new layer can cost."""
        dx, dy = link.end_x - self.goal_x, link.end_y - self.goal_y
        away: cython.float = sqrtf(dx * dx + dy * dy) - self.goal_radius
        return (away if away > 0 else 0) * self.per_metre_to_go

    @cython.cfunc
    @cython.exceptval(-1)
    def leave(self, road: Index, label: Label, parent: Index) -> cython.int:
        """Turns from the end of a road into each that follows, and drives on to its end."""
        for turn in range(self.first_turn[road], self.first_turn[road + 1]):
            onward = self.turn_to[turn]
            cost: cython.float = label.cost + self.turn_cost[turn]
            if self.targets >> (onward & 63) & 1:
                self.arrive(onward, cost, label, parent)
            link = cython.address(self.links[onward])
            cost += link.length * link.detour * self.per_metre
            priority: cython.float = cost + self.to_go(link)
            if priority < self.bound:
                known = cython.address(self.labels[onward])
                if known.search != self.search or cost < known.cost:
                    known[0] = Label(self.search, parent, label.source, label.metres + link.length, cost)
                    self.push(Entry(priority, cost, onward))
        return 0

    @cython.cfunc
    @cython.exceptval(-1)
    def arrive(self, road: Index, cost: float, label: Label, parent: Index) -> cython.int:
        """Offers the way that enters a road at this cost to the new layer's state on it, if there is one."""
        for k in range(self.count):
            if self.layer[k].road == road:
                offset: float = self.layer[k].offset
                short = max(self.straight - label.metres - offset, 0.0)
                cost += (offset * self.links[road].detour + 2 * short) * self.per_metre
                if label.metres + offset < self.longest and cost + self.emission[k] < self.layer[k].cost:
                    self.offer(k, cost, label.source, self.via_size)
                    self.record_via(parent)
                    self.tighten()
                break
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def tighten(self) -> cython.void:
        """Sets `bound` to the cost beyond which a way improves no state that has a chance."""
        best, bound = 1e30, -1e30
        for k in range(self.count):
            best = min(best, self.layer[k].cost)
        for k in range(self.count):
            bound = max(bound, min(self.layer[k].cost, best + self.beam) - self.emission[k])
        self.bound = bound

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def offer(self, k: Index, cost: float, parent: Index, via: Index) -> cython.void:
        if cost + self.emission[k] < self.layer[k].cost:
            self.layer[k].cost, self.layer[k].parent, self.layer[k].via = cost + self.emission[k], parent, via

    @cython.cfunc
    @cython.exceptval(-1)
    def connect(self, first: Index, straight: float, seconds: float) -> cython.int:
        """Finds the best way into each state of the new layer from the states since `first`.

        Every cost here leaves out that of driving the straight line, which all ways share.
        """
        self.straight = straight
        self.longest = min(max(50 * seconds, 1.3 * straight), 110 * seconds) + 100
        # Longer steps allow longer detours, but most of a long silence near one place is spent standing.
        self.per_metre = 1 / (8 + 0.1 * straight + 0.5 * min(seconds, max(300.0, straight / 4)))
        self.per_metre_to_go = HASTE * self.per_metre + 1 / 500  # junctions cost too
        self.beam = 7.0 if seconds < 30 else 4.0  # states this much worse than the best are not searched for
        self.offer_breaks(first)
        if self.count:
            self.offer_same_road(first)
            self.offer_routes(first)
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def offer_breaks(self, first: Index) -> cython.void:
        # A long way on the roads passes junctions, whose odds must not favour a break.
        far = self.straight / 250
        onto, source = 1e30, first
        for s in range(first, self.state_count):
            old = cython.address(self.states[s])
            self.offer(self.count, old.cost + far + (EXIT if old.road >= 0 else 0), s, BREAK)
            cost = old.cost + far + (JUMP if old.road >= 0 else EXIT)
            if cost < onto:
                onto, source = cost, s
        for k in range(self.count):
            self.offer(k, onto, source, BREAK)

    @cython.cfunc
    @cython.exceptval(check=False)
    def offer_same_road(self, first: Index) -> cython.void:
        for s in range(first, self.state_count):
            old = self.states[s]
            if old.road < 0:
                continue
            twin = self.twin[old.road]
            if not (self.targets >> (old.road & 63) | self.targets >> (twin & 63)) & 1:
                continue
            for k in range(self.count):
                new = cython.address(self.layer[k])
                if new.road == old.road:
                    metres = new.offset - old.offset
                    if -50 < metres < self.longest:
                        longer: cython.double = max(metres, 0.0) * (self.links[new.road].detour - 1)
                        cost = fabs(metres - self.straight) + longer
                        self.offer(k, old.cost + cost * self.per_metre, s, ALONG)
                elif new.road == twin:
                    cost = fabs(fabs(self.length[twin] - new.offset - old.offset) - self.straight)
                    self.offer(k, old.cost + TURN_BACK + cost * self.per_metre, s, U_TURN)

    @cython.cfunc
    @cython.exceptval(-1)
    def offer_routes(self, first: Index) -> cython.int:
        if self.search == 2_000_000_000:
            self.labels.base[:] = 0
            self.search = 0
        self.search += 1
        self.heap_size = 0
        self.tighten()
        for s in range(first, self.state_count):
            old = self.states[s]
            if old.road >= 0:
                link = cython.address(self.links[old.road])
                rest: cython.float = link.length - old.offset
                cost: cython.float = old.cost + (rest * link.detour - self.straight) * self.per_metre
                if cost + self.to_go(link) < self.bound:
                    self.push(Entry(cost + self.to_go(link), cost, ~s))
        for _ in range(MAX_SEARCHED):
            if not (self.heap_size and self.heap[0].priority < self.bound):
                break
            top = self.heap[0]
            self.drop_top()
            if top.road < 0:
                old = self.states[~top.road]
                rest = self.links[old.road].length - old.offset
                self.leave(old.road, Label(self.search, -1, ~top.road, rest, top.cost), -1)
            elif top.cost <= self.labels[top.road].cost and self.labels[top.road].metres < self.longest:
                self.leave(top.road, self.labels[top.road], top.road)
        return 0

    @cython.cfunc
    @cython.exceptval(-1)
    def record_via(self, road: Index) -> cython.int:
        """Lists the roads of a search from this one back to its start, and then -1."""
        while True:
            if self.via_size == self.via_roads.shape[0]:
                self.via_roads = doubled(self.via_roads.base)
            self.via_roads[self.via_size] = road
            self.via_size += 1
            if road < 0:
                return 0
            road = self.labels[road].parent

    @cython.cfunc
    @cython.exceptval(-1)
    def open_layer(self, x: float, y: float, heading: float, blur: float, dense: cython.bint) -> Index:
        count: Index = 0
        if (
            dense and blur < 10
        ):  # roads much further off than the nearest have no chance, and most fixes are close to one
            count = self.finder.find(x, y, 0.6 * SEARCH_M, 5)
        if count == 0 or self.finder.spots[0].distance > 0.2 * SEARCH_M:
            count = self.finder.find(x, y, max(SEARCH_M, 1.7 * blur), 6)
        self.count, self.targets = count, 0
        self.goal_x, self.goal_y, self.goal_radius = x, y, 0
        east, north = (0.0, 0.0) if isnan(heading) else (sin(heading), cos(heading))
        for k in range(count):
            spot = self.finder.spots[k]
            self.layer[k] = State(spot.road, -1, BREAK, spot.offset, 1e30)
            self.targets |= cython.cast(cython.ulonglong, 1) << (spot.road & 63)
            self.emission[k] = 2.5 * log(1 + (spot.distance / max(NOISE_M, 0.8 * blur)) ** 2)
            if not isnan(heading):
                self.emission[k] += AGAINST_HEADING * (1 - east * spot.east - north * spot.north)
            self.goal_radius = max(self.goal_radius, spot.distance)
        self.layer[count], self.emission[count] = State(-1, -1, BREAK, 0, 1e30), OFF_ROAD
        return count

    @cython.cfunc
    @cython.exceptval(-1)
    def close_layer(self, count: Index) -> Index:
        """Stores the states that still have a chance, and returns the best."""
        if self.state_count + count >= self.states.shape[0]:
            self.states = doubled(self.states.base)
        lowest, best = 1e31, 0
        for k in range(count + 1):
            lowest = min(lowest, self.layer[k].cost)
        for k in range(count + 1):
            state = self.layer[k]
            state.cost -= lowest
            if state.cost < JUMP:
                if state.via == ALONG:  # noise may put a fix behind the last one, but the vehicle stays
                    state.offset = max(state.offset, self.states[state.parent].offset)
                if state.cost == 0:
                    best = self.state_count
                self.states[self.state_count] = state
                self.state_count += 1
        return best

    @cython.cfunc
    @cython.exceptval(-1)
    def add_piece(self, road: Index, enter: float, leave: float) -> cython.int:
        if self.piece_count == self.pieces.shape[0]:
            self.pieces = doubled(self.pieces.base)
        self.pieces[self.piece_count] = Piece(road, self.parts, enter, leave)
        self.piece_count += 1
        return 0

    @cython.cfunc
    @cython.exceptval(-1)
    def follow(self, s: Index) -> cython.int:
        """Extends the pieces to the next state of the best chain."""
        state = self.states[s]
        last = self.piece_count - 1
        offset = min(state.offset, self.length[state.road])
        if state.via == BREAK:
            self.parts += 1
            return self.add_piece(state.road, offset, offset)
        if state.via == ALONG:
            self.pieces[last].leave = max(self.pieces[last].leave, offset)
            return 0
        if state.via == U_TURN:
            self.pieces[last].leave = max(self.pieces[last].leave, self.length[state.road] - offset)
            enter = min(self.length[state.road] - self.pieces[last].leave, offset)
            return self.add_piece(state.road, enter, offset)
        self.pieces[last].leave = self.length[self.states[state.parent].road]
        end = state.via
        while self.via_roads[end] >= 0:
            end += 1
        for at in range(end - 1, state.via - 1, -1):
            self.add_piece(self.via_roads[at], 0, self.length[self.via_roads[at]])
        return self.add_piece(state.road, 0, offset)

    def match(self, tracks: Tracks, keys: Any, parked: Bytes) -> tuple[Pieces, Anchors, Array, Array]:
        """The route, and for each anchor its key and its distance from the nearest road (NaN if far)."""
        row: Ints = keys.row
        x: Doubles = keys.x
        y: Doubles = keys.y
        track: Ints = keys.track
        t: Doubles = keys.t
        row_t: Doubles = tracks.t
        speed: Doubles = tracks.speed
        heading: Doubles = tracks.heading
        blurs: Doubles = tracks.blur
        n: Index = row.shape[0]
        used: Ints = np.empty(n, np.int32)
        piece: Ints = np.empty(n, np.int32)
        offset: Doubles = np.zeros(n)
        distance: Doubles = np.zeros(n)
        self.pieces, self.piece_count, self.parts = np.empty(n + 16, PIECE), 0, -1
        first: Index = 0  # of the track's used keys, and past the last
        end: Index = 0
        key: Index = 0
        while key < n:
            self.state_count = self.via_size = 0
            previous: Index = 0
            best: Index = 0
            careful_until = key
            while key < n and (end == first or track[key] == track[used[first]]):
                check()
                last: Index = used[end - 1] if end > first else key
                goal: Index = key
                if key > careful_until and self.states[best].road >= 0:
                    goal = end_of_straight(track, t, x, y, last)
                i = row[goal]
                dense: cython.bint = end > first and t[goal] - t[last] < 25
                blur = min(blurs[i], MAX_BLUR_M)
                count = self.open_layer(x[goal], y[goal], NAN if speed[i] < 1.5 else heading[i], blur, dense)
                if end == first:
                    for k in range(count + 1):
                        self.offer(k, EXIT / 2 * (k == count), -1, BREAK)
                else:
                    straight = sqrt((x[goal] - x[last]) ** 2 + (y[goal] - y[last]) ** 2)
                    self.connect(previous, straight, t[goal] - departure(row_t, parked, row[last], i))
                stored = self.state_count
                leader = self.close_layer(count)
                state = self.states[leader]
                # The skipped keys will locate a break, which may also hide past a road's end, or beside it.
                if goal > key and (
                    state.via == BREAK
                    or state.offset > self.length[state.road] - 0.1
                    or self.finder.spots[0].distance > 25
                ):
                    self.state_count, careful_until = stored, goal
                    continue
                for s in range(stored, self.state_count if goal > key else 0):
                    if self.states[s].via == BREAK:  # nor may a break over skipped keys win later
                        self.states[s].cost += JUMP
                previous, best = stored, leader
                used[end] = goal
                distance[end] = max(self.finder.spots[0].distance - blur, 0.0) if count else NAN
                key, end = goal + 1, end + 1
            for k in range(end - 1, first - 1, -1):
                piece[k], best = best, self.states[best].parent
            for k in range(first, end):
                state = self.states[piece[k]]
                # A key that joins neither neighbour says nothing about the road that it lies beside.
                alone: cython.bint = state.via == BREAK and end - first > 1
                if state.road < 0 or (alone and (k + 1 == end or self.states[piece[k + 1]].via == BREAK)):
                    piece[k] = -1
                else:
                    self.follow(piece[k])
                    piece[k], offset[k] = self.piece_count - 1, self.pieces[self.piece_count - 1].leave
            first = end
        pieces = Pieces(*[self.pieces.base[name][: self.piece_count].copy() for name in Pieces._fields])
        anchors = Anchors(keys.row.take(used.base[:end]), piece.base[:end], offset.base[:end])
        return pieces, anchors, used.base[:end], distance.base[:end]
