"""Writes a made-up map as OpenStreetMap XML."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from xml.sax.saxutils import quoteattr

Node = tuple[int, float, float]  # id, lon, lat
Way = tuple[int, Sequence[int], Mapping[str, str]]  # id, node ids, tags


def write_osm(path: Path, nodes: Iterable[Node], ways: Iterable[Way]) -> Path:
    """Nodes and ways must each come in the order of their ids."""
    with path.open("w", encoding="utf-8") as file:
        file.write('<osm version="0.6">\n')
        file.writelines(f'<node id="{node}" lon="{lon:.7f}" lat="{lat:.7f}"/>\n' for node, lon, lat in nodes)
        for way, members, tags in ways:
            file.write(f'<way id="{way}">')
            file.writelines(f'<nd ref="{node}"/>' for node in members)
            file.writelines(f"<tag k={quoteattr(key)} v={quoteattr(value)}/>" for key, value in tags.items())
            file.write("</way>\n")
        file.write("</osm>\n")
    return path
