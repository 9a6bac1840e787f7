"""Unpacks what is compressed, within a limit: a few kilobytes can hold more than any memory."""

import bz2
import gzip
import lzma
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from pg_retrace.errors import LimitError, RetraceError

MB = 1_000_000
ANY_INPUT_BYTES, MOST_RATIO, MOST_BYTES = 50 * MB, 200, 8_000 * MB
VALUE_BYTES = 8  # of a number in memory, however few bits Parquet needs for it

OPEN: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": partial(pa.input_stream, compression="zstd"),
}


def uncompressed_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in OPEN else path


class Unpacker:
    """Counts what one input unpacks to. Its files share the limit, or packing twice would square it."""

    def __init__(self, stored_bytes: int) -> None:
        self._limit = min(ANY_INPUT_BYTES + MOST_RATIO * stored_bytes, MOST_BYTES)
        self._unpacked = 0

    def unzip(self, archive: Path, folder: Path) -> None:
        try:
            with zipfile.ZipFile(archive) as zipped:
                self._count(sum(member.file_size for member in zipped.infolist()))
                zipped.extractall(folder)
        except (zipfile.BadZipFile, RuntimeError, EOFError, lzma.LZMAError, zlib.error) as error:
            raise RetraceError(f"it cannot be unpacked: {error}") from None

    @contextmanager
    def decompressed(self, path: Path) -> Iterator[Path]:
        """The file itself, or a plain copy under folders of the same names, which some formats read."""
        if path == uncompressed_name(path):
            yield path
            return
        with tempfile.TemporaryDirectory(prefix="pg-retrace-") as folder:
            copy = Path(folder, *path.resolve().parent.parts[1:], path.stem)
            copy.parent.mkdir(parents=True, exist_ok=True)
            with copy.open("wb") as plain:
                for block in _blocks(path):
                    self._count(len(block))
                    plain.write(block)
            yield copy

    def count_parquet(self, content: bytes) -> None:
        """Parquet stores a repeated value once, so its size in memory is reckoned before it is read."""
        metadata = pyarrow.parquet.read_metadata(pa.BufferReader(content))
        in_dictionaries, in_deltas = set(), set()
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            for number in range(group.num_columns):
                chunk, width = group.column(number), max(metadata.schema.column(number).length, VALUE_BYTES)
                self._count(chunk.total_uncompressed_size + width * chunk.num_values)
                if "DELTA_BYTE_ARRAY" in chunk.encodings:
                    in_deltas.add(chunk.path_in_schema)
                elif chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page:
                    in_dictionaries.add(chunk.path_in_schema)
        file = pyarrow.parquet.ParquetFile(
            pa.BufferReader(content), read_dictionary=in_dictionaries - in_deltas
        )
        for name in in_dictionaries | in_deltas:
            # Deltas can only be read spelled out, so only a few at a time.
            for batch in file.iter_batches(256 if name in in_deltas else 1 << 20, columns=[name]):
                self._count(sum(map(_spelled_out_bytes, batch.columns)))

    def _count(self, size: int) -> None:
        self._unpacked += size
        if self._unpacked > self._limit:
            raise LimitError(
                f"it unpacks to more than {self._limit // MB:,} MB",
                f"An input may unpack to {ANY_INPUT_BYTES // MB} MB and {MOST_RATIO} times its size, up to "
                f"{MOST_BYTES // MB:,} MB. If this one is sound, unpack it yourself or load it in parts.",
            )


def _blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as stored:
        try:
            stream = OPEN[path.suffix.lower()](stored)
            yield from iter(partial(stream.read, MB), b"")
        except (OSError, EOFError, ValueError, lzma.LZMAError, zlib.error) as error:
            hint = "Is it cut short or misnamed?"
            raise RetraceError(f"it cannot be decompressed: {error}", hint) from None


def _spelled_out_bytes(values: pa.Array) -> int:
    if pa.types.is_dictionary(values.type):
        return pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0
    if pa.types.is_struct(values.type):
        return sum(map(_spelled_out_bytes, values.flatten()))
    return _spelled_out_bytes(values.values) if pa.types.is_nested(values.type) else int(values.nbytes)
