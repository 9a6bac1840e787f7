"""The commands and the client answer alike in any encoding, and whatever the connection is set to."""

from datetime import UTC, datetime
from pathlib import Path

import geopandas as gpd
import pandas as pd
import psycopg
import pytest
from psycopg.conninfo import make_conninfo
from psycopg.rows import dict_row

from builders import Streets, drive
from pg_retrace.client import Client, Columns
from pg_retrace.errors import RetraceError
from pg_retrace.report import write_report
from test_client import frame, holed
from test_commands import ROUTE, answer, run, table  # noqa: F401
from test_report import contents

NAMES = ["Straße", "Łódź – Süd\\", "北京"]
STORED_NAMES = {"LATIN1": ["Straße", "Lódz - Süd\\", "BeiJing"], "SQL_ASCII": NAMES}
ODD_SETTINGS = (
    "-c TimeZone=Asia/Tokyo -c DateStyle=SQL,DMY -c IntervalStyle=sql_standard -c extra_float_digits=-12"
)


@pytest.fixture(scope="module", params=STORED_NAMES)
def encoding(request):
    return request.param


@pytest.fixture(scope="module")
def learned(cluster, encoding):
    name = f"outside_{encoding.lower()}"
    with psycopg.connect(cluster.dsn("postgres"), autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING '{encoding}' LOCALE 'C'")
    with Client(cluster.create_database(name)) as client:
        streets = Streets()
        for start, end, street in zip(ROUTE, ROUTE[1:], NAMES, strict=False):
            streets.way([start, end], name=street)
        streets.load(client.connection, "Asia/Kolkata")  # whose abbreviation PostgreSQL takes for Israel's
        client.load(pd.concat([frame("TÜ 1"), frame("bus")]).assign(Größe="groß"))
        client.refresh()
    yield cluster.dsn(name)
    cluster.drop_database(name)


def test_the_commands(run, learned, encoding):  # noqa: F811
    table(drive(ROUTE), "TÜ 2").assign(Größe="mäßig").to_csv("more.csv", index=False)
    for command in (
        ["import-fixes", "more.csv", "--append"],
        ["refresh"],
        ["evaluate", "more.csv"],
        ["export", "-o", "cube.parquet"],
        ["report", "--trips", "5"],
    ):
        ran = run(*command, "--dsn", learned)
        assert ran.code == 0, ran.err
    assert set(gpd.read_parquet("cube.parquet")["name"]) == set(STORED_NAMES[encoding])
    report = contents(Path("report.html"))
    assert {road["name"] for road in report["roads"]} == set(STORED_NAMES[encoding])
    assert {trip["vehicle"] for trip in report["trips"]} == {"TÜ 1", "TÜ 2", "bus"}


def test_restore_keeps_apart_vehicles_whose_ids_the_database_cannot_hold(run, learned):  # noqa: F811
    fixes = pd.concat(table(drive(ROUTE, seed=n), name) for n, name in enumerate(["京A", "晶A", "TÜ 1"]))
    fixes.to_csv("question.csv", index=False)
    ran = run("restore", "question.csv", "--dsn", learned, "-o", "answer.csv")
    assert ran.code == 0, ran.err
    assert list(answer().vehicle_id) == list(fixes.vehicle_id)
    assert set(answer().position_source) == {"observed"}


def test_a_callers_connection_gives_the_same_answers_and_keeps_its_settings(learned, tmp_path):
    def answers(connection):
        write_report(connection, tmp_path / "report.html", trip_count=5)
        fixes = holed(frame("TÜ 1")).assign(ts=lambda f: f.ts.dt.tz_localize(None))
        with Client(connection) as client:
            frames = client.restore(fixes, every="2s"), client.cube()
        return contents(tmp_path / "report.html"), *(each.to_csv() for each in frames)

    with psycopg.connect(learned, client_encoding="UTF8") as usual:
        expected = answers(usual)
    assert expected[0]["trips"]
    with psycopg.connect(make_conninfo(learned, options=ODD_SETTINGS), row_factory=dict_row) as odd:
        settings = odd.execute("SHOW ALL").fetchall()
        odd.rollback()
        assert answers(odd) == expected
        with Client(odd) as client:
            client.load(frame("TÜ 3"), table="größer")
        afterwards = odd.execute("SHOW ALL").fetchall()
        assert [each for each in settings if each not in afterwards] == []
        odd.rollback()
        assert odd.execute("SELECT count(*) FROM retrace.sources").fetchall() == [{"count": 1}]


def test_a_frames_zone_has_summer_time_and_its_ids_stay_whole(db):
    fixes = frame(123456789012345.0).assign(ts=lambda f: f.ts.dt.tz_localize(None))
    with Client(db) as client:
        client.load(fixes, Columns(timezone="CET"))
        with pytest.raises(RetraceError, match="no time zone"):
            client.load(fixes, Columns(timezone="CEST"), append=True)
    assert db.execute("SELECT min(vehicle_id), min(ts) FROM fixes").fetchall() == [
        ("123456789012345", datetime(2024, 5, 6, 6, tzinfo=UTC))
    ]
