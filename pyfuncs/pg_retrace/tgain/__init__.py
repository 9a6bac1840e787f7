"""TGAIN: a network that fills holes in tracks from motion alone. See docs/tgain.md.

Importing this package does not import torch. Most of its modules do: call `require_torch` first.
"""

from importlib import import_module
from importlib.resources import files

from pg_retrace.errors import RetraceError

SHIPPED = "shipped"
SHIPPED_SCRIPT = files("pg_retrace") / "models" / "tgain.pt"
SHIPPED_WEIGHTS = files("pg_retrace") / "models" / "tgain.npz"


class TooFewFixesError(RetraceError):
    sqlstate = "55000"  # object_not_in_prerequisite_state


def require_torch(where: str) -> None:
    try:
        import_module("torch")
    except ImportError as error:
        raise RetraceError(
            f"TGAIN needs torch, which {where} cannot import: {error}",
            "Install its CPU build beside pg-retrace: "
            "pip install 'torch==2.13.*' --index-url https://download.pytorch.org/whl/cpu",
            "0A000",  # feature_not_supported
        ) from error
