"""Records what the installed version stores: PYTHONPATH=tests python tests/released/record.py"""

import json
import lzma
import subprocess
from pathlib import Path

import psycopg

from learning import QUESTION, learn_town
from pg_retrace import __version__
from pg_retrace.admin.cluster import temporary_cluster
from pg_retrace.admin.installation import extension_files
from pg_retrace.cli.train import train

QUERIES = [
    f"""SELECT ST_X(geom) * 1e5, ST_Y(geom) * 1e5, speed_kmh, radius_m
        FROM retrace.restore($${QUESTION}$$, {arguments}) WHERE radius_m > 0 ORDER BY ts LIMIT 300"""
    for arguments in ("method => 'htb_kf'", "method => 'tgain', model => 'own'")
]

with temporary_cluster() as cluster, psycopg.connect(cluster.create_database(), autocommit=True) as db:
    learn_town(db, vehicles=3, days=1)
    train(db.info.dsn, name="own", steps=20)
    db.execute("DELETE FROM fixes WHERE vehicle_id = 3 AND speed_kmh < 5")
    db.execute("CALL retrace._take_steps('survey', until => 'plan')")
    dump = subprocess.check_output([cluster.installation.bindir / "pg_dump", cluster.dsn()], text=True)
    files = {
        "extension.sql": extension_files()[f"retrace--{__version__}.sql"],
        "dump.sql": dump,
        "answers.json": json.dumps({query: db.execute(query).fetchall() for query in QUERIES}),
    }
folder = Path(__file__).parent / __version__
folder.mkdir()
for name, text in files.items():
    (folder / f"{name}.xz").write_bytes(lzma.compress(text.encode()))
