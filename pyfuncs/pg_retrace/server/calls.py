"""What every call from SQL needs: its errors reported, its cancelling noticed and its memory returned."""

import ctypes
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

import plpy

from pg_retrace.core import interrupt
from pg_retrace.errors import RetraceError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Once glibc has freed a block this large it keeps twice as much for reuse. Otherwise it gives each batch's
# arrays back to the system, and faulting them in again costs an eighth of a restore.
bytes(16 << 20)

_server = ctypes.CDLL(None)
interrupt.watch(
    *(
        ctypes.addressof(ctypes.c_int.in_dll(_server, name))
        for name in ("QueryCancelPending", "ProcDiePending")
    )
)


def release_memory() -> None:
    """Hands what the C library has kept for reuse back to the system. Only glibc keeps much."""
    if hasattr(_server, "malloc_trim"):
        _server.malloc_trim(0)


@contextmanager
def reporting() -> Iterator[None]:
    """Turns the core's exceptions into the server's errors."""
    try:
        yield
    except RetraceError as error:
        plpy.error(str(error), sqlstate=error.sqlstate, **({"hint": error.hint} if error.hint else {}))
    except interrupt.CancelledError:
        plpy.execute("SELECT 1")  # the server acts on its pending signal here, and names the reason
        plpy.error("canceling statement", sqlstate="57014")
    except MemoryError:
        plpy.error("out of memory", sqlstate="53200", hint="Pass fewer fixes in one call.")


def entry(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Marks a function that a PL/Python body calls."""

    @functools.wraps(function)
    def reported(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with reporting():
            return function(*args, **kwargs)

    return reported
