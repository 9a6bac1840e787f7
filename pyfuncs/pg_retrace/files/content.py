"""The bytes and the text of a file that is made of lines."""

from functools import partial
from pathlib import Path

from pg_retrace.errors import LimitError, RetraceError

LINE_BYTES = 1 << 20


def read_lines(path: Path) -> bytes:
    """Stops at a block without a line's end, so that an endless line is not read to its end."""
    blocks = []
    with path.open("rb") as file:
        for block in iter(partial(file.read, LINE_BYTES), b""):
            if len(block) == LINE_BYTES and b"\n" not in block and b"\r" not in block:
                raise LimitError("it has a line of more than 1 MB", "Is it another format, or damaged?")
            blocks.append(block)
    return b"".join(blocks)


def read_text(path: Path, encoding: str) -> str:
    try:
        return read_lines(path).decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise RetraceError(
            f"line {line} is not {encoding} text",
            "Name the file's encoding, such as --encoding cp1252, gbk or utf-16.",
        ) from None
    except LookupError:
        raise RetraceError(f"{encoding!r} is no encoding", "Try utf-8, cp1252, gbk or utf-16.") from None
