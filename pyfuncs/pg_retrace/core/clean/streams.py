# cython: infer_types=True
"""Tells apart devices that report under one id.

Each fix joins the nearest chain that it can follow, or starts one. A chain is a device of its own if it keeps
interrupting another from far away, is alive, and reports on its own clock. The wrong fixes of one device come
in place of its sound ones, where those of a second come on top. Each device gets a lane.
"""

import cython
import numpy as np
from cython.cimports.libc.math import fabs
from cython.cimports.pg_retrace.core.c_types import Index, Ints
from cython.cimports.pg_retrace.core.clean.motion import QUIET_S, Motion

LANES = cython.declare(Index, 8)  # also the number of chains that are open at a time
INTERRUPTIONS = cython.declare(Index, 4)
APART_M = cython.declare(cython.double, 1000)  # nearer on average, it may be one receiver that scatters
ELSEWHERE_M = cython.declare(cython.double, 3000)  # farther than a mast that a receiver falls back on

Chain = cython.struct(
    first=Index, last=Index, fixes=Index, repeats=Index, ties=Index, lane=Index, step_s=cython.double,
    interruptions=Index, in_place=Index, away_m=cython.double, stride_m=cython.double, rivals=Index,
)  # fmt: skip
CHAIN = np.dtype("p,p,p,p,p,p,f8,p,p,f8,f8,p")


@cython.final
@cython.cclass
class Splitter(Motion):
    """Fixes are named by their place in `sound`."""

    chains = cython.declare(Chain[::1])
    chain_of: Ints

    @cython.cfunc
    @cython.exceptval(check=False)
    def is_jump(self, a: Index, b: Index) -> cython.bint:
        return self.dot(a, b, a, b) > (30 * (self.t[b] - self.t[a]) + 100) ** 2

    @cython.cfunc
    @cython.exceptval(check=False)
    def extend(self, number: Index, k: Index) -> cython.void:
        chain, i = cython.address(self.chains[number]), self.sound[k]
        last = self.sound[chain.last]
        seconds = self.t[i] - self.t[last]
        if chain.last == k - 1:
            chain.step_s = seconds
        else:
            other = cython.address(self.chains[self.chain_of[k - 1]])
            other.interruptions += 1
            other.in_place += fabs(seconds - (k - chain.last) * chain.step_s) < 0.3 * chain.step_s
            other.away_m += self.metres(self.sound[k - 1], i)
            other.stride_m += self.metres(last, i) / (k - chain.last - 1)
        chain.last, chain.fixes = k, chain.fixes + 1
        chain.repeats += self.is_copy(last, i)
        chain.ties += seconds == 0 and not self.is_copy(last, i)

    @cython.cfunc
    @cython.exceptval(check=False)
    def link(self, count: Index) -> cython.void:
        open_chain = cython.declare(Index[8])
        chains: Index = 0
        for k in range(count):
            i, best, lowest, oldest = self.sound[k], -1, 1e30, 0
            for slot in range(min(chains, LANES)):
                chain = cython.address(self.chains[open_chain[slot]])
                last = self.sound[chain.last]
                seconds, metres = self.t[i] - self.t[last], self.metres(last, i)
                if seconds < QUIET_S and metres < 45 * seconds + 100 and metres + 5 * seconds < lowest:
                    best, lowest = open_chain[slot], metres + 5 * seconds
                if chain.last < self.chains[open_chain[oldest]].last:
                    oldest = slot
            if best >= 0:
                for slot in range(min(chains, LANES)):
                    self.chains[best].rivals += self.chains[open_chain[slot]].last > k - 4 * LANES
                self.extend(best, k)
            else:
                best = open_chain[chains if chains < LANES else oldest] = chains
                self.chains[best] = Chain(k, k, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0)
                chains += 1
            self.chain_of[k] = best

    @cython.cfunc
    @cython.exceptval(check=False)
    def is_device(self, chain: cython.pointer[Chain]) -> cython.bint:
        if chain.interruptions < INTERRUPTIONS or chain.away_m < max(
            3 * chain.stride_m, APART_M * chain.interruptions
        ):
            return False
        if (
            chain.fixes - chain.repeats < max(INTERRUPTIONS, 0.1 * chain.fixes)
            or 4 * chain.ties > chain.fixes
        ):
            return False
        is_equal: cython.bint = chain.fixes > 0.4 * (chain.last - chain.first)
        is_elsewhere: cython.bint = chain.away_m > ELSEWHERE_M * chain.interruptions
        if chain.rivals > 3 * chain.fixes and chain.away_m < 4 * ELSEWHERE_M * chain.interruptions:
            return False  # among many chains close by, one erratic receiver falls into some by chance
        return 2 * chain.in_place < chain.interruptions or (is_equal and is_elsewhere)

    @cython.cfunc
    @cython.exceptval(check=False)
    def relays(self, last: Index, chain: cython.pointer[Chain]) -> cython.bint:
        """Whether a chain soon ends where this one began: a device sends its buffer beside live fixes."""
        a, b = self.sound[last], self.sound[chain.first]
        return self.t[a] - self.t[b] < QUIET_S / 3 and self.metres(a, b) < 45 * chain.step_s + 100

    def split(self, count: Index, first: Index, end: Index, lane: Ints) -> bool:
        """Sets the lanes of one vehicle's rows, and tells whether there are several."""
        jumps: Index = 0
        for k in range(1, count):
            jumps += self.is_jump(self.sound[k - 1], self.sound[k])
        if jumps < 2 * INTERRUPTIONS:
            return False
        self.chains, self.chain_of = np.empty(count, CHAIN), np.empty(count, np.int32)
        self.link(count)
        taken_until = cython.declare(Index[8])  # for each lane: the last fix of its device,
        place = cython.declare(Index[8])  # the row where that was seen last,
        heard = cython.declare(Index[8])  # and the lane's last row
        taken_until[0], place[0], heard[0] = -1, self.sound[0], first
        lanes: Index = 1
        latest: Index = 0
        is_free: cython.bint
        k = 0
        for i in range(first, end):
            chosen: Index = -1
            if k < count and self.sound[k] == i:
                chain = cython.address(self.chains[self.chain_of[k]])
                if chain.first == k:
                    is_device = self.is_device(chain)
                    for n in range(lanes):
                        if is_device:
                            is_free = taken_until[n] < k or self.relays(taken_until[n], chain)
                        else:  # a lane whose device is long gone draws no stray fixes
                            since = self.t[i] - self.t[self.sound[max(taken_until[n], 0)]]
                            is_free = n == latest or since < 8 * QUIET_S
                        if is_free and (
                            chosen < 0 or self.metres(place[n], i) < self.metres(place[chosen], i)
                        ):
                            chosen = n
                    if chosen < 0 and lanes < LANES:
                        chosen, lanes = lanes, lanes + 1
                    chain.lane = max(chosen, 0)
                    if is_device:
                        taken_until[chain.lane] = chain.last
                chosen = latest = chain.lane
                if chain.fixes >= INTERRUPTIONS:
                    place[chosen] = i
                k += 1
            else:  # a row without a position is of the device whose turn it is
                for n in range(lanes):
                    if taken_until[n] >= k and (chosen < 0 or heard[n] < heard[chosen]):
                        chosen = n
                if chosen < 0:
                    chosen = lane[i - 1] if i > first else 0
            lane[i], heard[chosen] = chosen, i
        return lanes > 1
