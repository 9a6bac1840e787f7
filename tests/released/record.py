"""Records what the installed version stores: PYTHONPATH=tests python tests/released/record.py"""

import json
import lzma
import subprocess
from pathlib import Path

import psycopg

from learning import QUESTION, learn_town, load_fleet, refresh
from pg_retrace import __version__
from pg_retrace.admin.cluster import temporary_cluster
from pg_retrace.admin.installation import extension_files
from pg_retrace.cli.train import train

QUERIES = [
    f"""SELECT ST_X(geom) * 1e5, ST_Y(geom) * 1e5, speed_kmh, radius_m
        FROM retrace.restore($${QUESTION}$$, {arguments}) WHERE radius_m > 0 ORDER BY ts LIMIT 300"""
    for arguments in ("method => 'htb_kf'", "method => 'tgain', model => 'own'")
]
# A partitioned source with a restored copy and a forgotten vehicle, whose first day is archived and gone.
SECOND_SOURCE = """
    CREATE TABLE vans (LIKE made) PARTITION BY RANGE (ts);
    CREATE TABLE vans_monday PARTITION OF vans FOR VALUES FROM (MINVALUE) TO ('2024-05-07 00:00+02');
    CREATE TABLE vans_later PARTITION OF vans DEFAULT;
    INSERT INTO vans SELECT vehicle_id + 10, ts, geom, speed_kmh, heading_deg FROM made;
    DROP TABLE made;
    SELECT retrace.add_source('vans'), retrace.keep_restored('vans', 'vans_restored'),
           retrace.forget_vehicle(12, 'vans')"""

with (
    temporary_cluster({"temp_file_limit": "1GB"}) as cluster,
    psycopg.connect(cluster.create_database(), autocommit=True) as db,
):
    learn_town(db, vehicles=3, days=1)
    load_fleet(db, vehicles=2, days=2, table="made")
    db.execute(SECOND_SOURCE)
    refresh(db)
    db.execute("SELECT retrace.archive_source('vans', '2024-05-07'); DROP TABLE vans_monday")
    train(db.info.dsn, name="own", steps=20)
    db.execute("DELETE FROM fixes WHERE vehicle_id = 3 AND speed_kmh < 5")
    db.execute("CALL retrace._take_steps('survey', until => 'plan')")
    db.execute("DELETE FROM fixes WHERE vehicle_id = 2 AND speed_kmh < 5")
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
