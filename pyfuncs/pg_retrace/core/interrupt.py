# cython: infer_types=True
"""Lets a signal handler of the host process stop a long loop."""

import cython

never = cython.declare(cython.int, 0)
cancel = cython.declare(cython.pointer[cython.volatile[cython.int]], cython.address(never))
terminate = cython.declare(cython.pointer[cython.volatile[cython.int]], cython.address(never))


class CancelledError(Exception):
    """A watched flag was raised."""


def watch(cancel_address: cython.size_t, terminate_address: cython.size_t) -> None:
    """From now on, `check` reads the C integers at these addresses."""
    global cancel, terminate
    cancel = cython.cast(cython.p_int, cancel_address)
    terminate = cython.cast(cython.p_int, terminate_address)


def check() -> cython.int:
    if cancel[0] or terminate[0]:
        raise CancelledError
    return 0
