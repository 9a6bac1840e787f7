"""Puts the page, its scripts and its data into one file.

`leaflet/` holds Leaflet 1.9.4 as published on npm. Its licence goes into every report.
"""

import base64
import gzip
import hashlib
import json
from html import escape
from string import Template
from typing import Any

from pg_retrace.report.resources import resource

SCRIPTS = ["common", "chart", "road_layer", "speeds", "trips", "summary", "main"]


def render(title: str, data: dict[str, Any]) -> str:
    """Users' text travels as base64, and the scripts only ever set it as text."""
    packed = gzip.compress(json.dumps(data, separators=(",", ":"), allow_nan=False).encode(), 6, mtime=0)
    scripts = {
        "leaflet_js": f"/*\n{resource('leaflet/LICENSE')}*/\n{resource('leaflet/leaflet.js')}",
        "script": "\n".join(resource(f"page/{name}.js") for name in SCRIPTS),
    }
    return Template(resource("page/page.html")).substitute(
        scripts,
        title=escape(title),
        style=resource("leaflet/leaflet.css") + resource("page/page.css"),
        script_hashes=" ".join(
            f"'sha256-{_base64(hashlib.sha256(script.encode()).digest())}'" for script in scripts.values()
        ),
        data=_base64(packed),
    )


def _base64(raw: bytes) -> str:
    return base64.b64encode(raw).decode()
