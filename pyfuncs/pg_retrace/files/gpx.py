"""GPX 1.0 and 1.1. Every value of a point becomes a column, however deep in `<extensions>` it lies."""

from pathlib import Path
from xml.etree import ElementTree

import pyarrow as pa

from pg_retrace.errors import RetraceError
from pg_retrace.files import names
from pg_retrace.files.options import ReadOptions

# The format fixes these units, and the new names say so.
RENAMED = {"time": "time_utc", "speed": "speed_mps"}


def read(path: Path, options: ReadOptions) -> pa.Table:
    """The track points, or in a file without any, the route points or the waypoints."""
    try:
        # GDAL's reader would drop nested extensions, where Garmin keeps speed and course.
        root = ElementTree.fromstring(path.read_bytes().strip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise RetraceError(f"it is not well-formed XML: {error}", "Is it cut short or misnamed?") from None
    points = _points(root, "trk", "trkpt") or _points(root, "rte", "rtept") or _points(root, None, "wpt")
    columns = dict.fromkeys(name for point in points for name in point)
    names.check_count(len(columns))
    return pa.table({name: pa.array([point.get(name) for point in points], pa.string()) for name in columns})


def _points(root: ElementTree.Element, group_tag: str | None, point_tag: str) -> list[dict[str, str]]:
    groups = root.findall(f"{{*}}{group_tag}") if group_tag else [root]
    points = []
    for number, group in enumerate(groups, 1):
        track = {"track": (group.findtext("{*}name") or "").strip() or str(number)} if group_tag else {}
        points += [_values(point) | track for point in group.iterfind(f".//{{*}}{point_tag}")]
    return points


def _values(point: ElementTree.Element) -> dict[str, str]:
    values = dict(point.attrib)
    for element in point.iter():
        if text := (element.text or "").strip():
            name = element.tag.rpartition("}")[2]
            values.setdefault(RENAMED.get(name, name), text)
    return values
