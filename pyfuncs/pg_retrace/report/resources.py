"""The files that lie beside this package's modules."""

from importlib.resources import files


def resource(name: str) -> str:
    return (files("pg_retrace.report") / name).read_text(encoding="utf-8")
