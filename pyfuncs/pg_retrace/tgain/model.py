"""A generator's two stored forms: TorchScript, which runs, and plain weights, which outlive it."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from pg_retrace.errors import RetraceError
from pg_retrace.learn.masking import FOR_TGAIN, Masker
from pg_retrace.tgain import synthetic
from pg_retrace.tgain.impute import impute
from pg_retrace.tgain.network import Generator

_HINT = "Give both files of one model, as this version of pg-retrace trains it."


def to_weights(generator: Generator) -> bytes:
    """An .npz file with an array for each entry of the state dict."""
    arrays: dict[str, Any] = {name: value.cpu().numpy() for name, value in generator.state_dict().items()}
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def from_weights(weights: bytes) -> Generator:
    generator = Generator()
    try:
        arrays = np.load(io.BytesIO(weights), allow_pickle=False)
        generator.load_state_dict({name: torch.from_numpy(array) for name, array in dict(arrays).items()})
    except (ValueError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
        raise RetraceError("the weights are not those of a TGAIN generator", _HINT) from error
    return generator


def to_script(generator: Generator) -> bytes:
    with _deprecated():
        torch.jit.save(torch.jit.script(generator), saved := io.BytesIO())
    # The debugging records name the source files on the machine that trained it.
    with zipfile.ZipFile(saved) as full, zipfile.ZipFile(lean := io.BytesIO(), "w") as archive:
        for name in full.namelist():
            if not name.endswith(".debug_pkl"):
                archive.writestr(zipfile.ZipInfo(name), full.read(name))
    return lean.getvalue()


def from_script(script: bytes) -> Any:
    """This runs whatever code the file holds."""
    try:
        with _deprecated():
            return torch.jit.load(io.BytesIO(script), map_location="cpu")  # type: ignore[no-untyped-call]
    except RuntimeError as error:
        raise RetraceError(f"torch {torch.__version__} cannot load the model's TorchScript", _HINT) from error


def check(script: bytes, weights: bytes) -> None:
    """Refuses a pair of files unless both give the same finite answers."""
    rng = np.random.default_rng(0)
    question = Masker(synthetic.tracks(4, rng), rng).mixed(FOR_TGAIN).question
    expected, module = impute(from_weights(weights), question), from_script(script)
    try:
        found = impute(module, question)
    except (AttributeError, RuntimeError, ValueError, torch.jit.Error) as error:
        raise RetraceError("the TorchScript module is not a TGAIN generator", _HINT) from error
    if not (np.isfinite(found).all() and np.allclose(found, expected, atol=0.01)):
        raise RetraceError("the TorchScript module and the weights give different answers", _HINT)


@contextmanager
def _deprecated() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r".*torch\.jit\.")
        yield
