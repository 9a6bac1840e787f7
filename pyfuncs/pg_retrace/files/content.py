"""The bytes and the text of a file that may be compressed."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from pg_retrace.errors import RetraceError

DECOMPRESS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
    ".zst": lambda packed: pa.input_stream(pa.py_buffer(packed), compression="zstd").read(),
}


def uncompressed_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in DECOMPRESS else path


def read_bytes(path: Path) -> bytes:
    stored = path.read_bytes()
    try:
        return DECOMPRESS.get(path.suffix.lower(), bytes)(stored)
    except (OSError, EOFError, ValueError, lzma.LZMAError, zlib.error) as error:
        raise RetraceError(f"it cannot be decompressed: {error}", "Is it cut short or misnamed?") from None


def read_text(path: Path, encoding: str) -> str:
    try:
        return read_bytes(path).decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise RetraceError(
            f"line {line} is not {encoding} text",
            "Name the file's encoding, such as --encoding cp1252, gbk or utf-16.",
        ) from None
    except LookupError:
        raise RetraceError(f"{encoding!r} is no encoding", "Try utf-8, cp1252, gbk or utf-16.") from None
