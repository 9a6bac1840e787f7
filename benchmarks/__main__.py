"""Runs every benchmark of docs/benchmarks.md. With --write, it rewrites the manual's tables."""

from benchmarks import (
    accuracy,
    calls,
    cube,
    distance,
    history,
    interfaces,
    live,
    paper,
    queries,
    routes,
    speed,
    stops,
    visits,
)
from benchmarks.common import run

# Speed is first: it must time a refresh, whose database the others then use.
MODULES = (
    speed,
    accuracy,
    routes,
    distance,
    stops,
    visits,
    cube,
    history,
    paper,
    queries,
    live,
    calls,
    interfaces,
)
run(__doc__, *(module.measure for module in MODULES))
