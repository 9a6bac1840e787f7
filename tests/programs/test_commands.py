"""restore, import-fixes, export and evaluate, from file to file on a real server."""

import signal
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from builders import Streets, drive, to_metres
from pg_retrace.cli import main
from pg_retrace.client import restore
from pg_retrace.simulate.town import to_degrees

ROUTE = [(0, 0), (600, 0), (600, 600), (0, 600)]
HOLE = slice(7, 16)  # around the first corner


def table(trace, vehicle):
    lon, lat = to_degrees(trace.x, trace.y)
    ts = pd.to_datetime(trace.t, unit="s", utc=True)
    return pd.DataFrame(
        {"vehicle_id": vehicle, "ts": ts, "lon": lon, "lat": lat, "speed_kmh": trace.speed_kmh}
    )


def holed(seed=0):
    trace = drive(ROUTE, seed=seed)
    trace.x[HOLE] = trace.y[HOLE] = trace.speed_kmh[HOLE] = np.nan
    return trace


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *arguments: None)

    def command(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(list(map(str, arguments)))
        return Outcome(ended.value.code, *capsys.readouterr())

    return command


@pytest.fixture
def question(tmp_path):
    fixes = pd.concat([table(holed(seed), vehicle) for seed, vehicle in enumerate(["007", "10", "9"])])
    fixes["note"] = [f"row {number}" for number in range(1, len(fixes) + 1)]
    fixes.to_csv(tmp_path / "question.csv", index=False)
    return fixes.reset_index(drop=True)


@pytest.fixture(scope="module")
def learned(new_database):
    """A database that has learned ROUTE, driven at 40 km/h on a Monday at 8."""
    with new_database() as dsn, psycopg.connect(dsn, autocommit=True) as db:
        Streets.grid(3, 3, name="=Main").load(db)
        for seed in range(6):
            drive(ROUTE * 3, seed=seed).insert(db, f"car {seed}")
        db.execute("SELECT retrace.add_source('fixes')")
        db.execute("CALL retrace.refresh()")
        yield dsn


def answer(name="answer.csv"):
    frame = pd.read_csv(name, dtype={"vehicle_id": str})
    return frame.assign(ts=pd.to_datetime(frame.ts, format="ISO8601"))


def test_accuracy_and_trips_reach_the_source_and_the_answer(run, question, db, dsn):
    question.assign(accuracy=7.5, fare="Ż1").to_csv("fares.csv", index=False)
    for more in ([], ["--append"]):
        assert run("import-fixes", "fares.csv", "--trip", "fare", "--dsn", dsn, *more).code == 0
    assert db.execute("SELECT DISTINCT accuracy_m, trip_key FROM fixes").fetchall() == [(7.5, "Ż1")]
    db.execute("CREATE TABLE own AS SELECT *, accuracy_m AS accuracy, trip_key AS fare FROM fixes LIMIT 0")
    db.execute("ALTER TABLE own DROP accuracy_m, DROP trip_key")
    assert (
        run("import-fixes", "fares.csv", "--trip", "fare", "--table", "own", "--append", "--dsn", dsn).code
        == 0
    )
    sources = db.execute("SELECT accuracy_m, trip_key FROM retrace.sources ORDER BY source_id").fetchall()
    assert sources == [("accuracy_m", "trip_key"), ("accuracy", "fare")]
    assert run("restore", "fares.csv", "--trip", "fare", "--dsn", dsn, "-o", "answer.csv").code == 0
    assert (set(answer().accuracy_m), set(answer().trip_key)) == ({7.5}, {"Ż1"})


def test_restore_on_its_own_follows_the_roads(run, question, tmp_path):
    Streets.grid(3, 3).write(tmp_path / "roads.osm")
    pd.concat(table(drive(ROUTE, seed=n), n) for n in range(10, 16)).to_parquet("history.parquet")
    ran = run(
        "restore", "question.csv", "--roads", "roads.osm", "--history", "history.parquet", "-o", "answer.csv"
    )
    assert ran.code == 0, ran.err
    restored = answer()
    assert list(restored.columns[:4]) == ["vehicle_id", "ts", "lon", "lat"]
    for name in ("vehicle_id", "ts", "note"):
        assert list(restored[name]) == list(question[name])
    seen = question.lon.notna()
    assert restored[seen][["lon", "lat", "speed_kmh"]].equals(question[seen][["lon", "lat", "speed_kmh"]])
    assert set(restored.position_source[~seen]) == {"road"}
    x, y = to_metres(restored.lon[HOLE], restored.lat[HOLE])
    assert np.hypot(x - holed().true_x[HOLE], y - holed().true_y[HOLE]).mean() < 20
    assert f"{(~seen).sum()} road" in ran.out


def test_restore_without_roads_says_how_it_read_local_times(run, question):
    question.assign(ts=question.ts.dt.tz_localize(None)).to_csv("local.csv", index=False)
    ran = run("restore", "local.csv", "--timezone", "Europe/Berlin", "-o", "answer.csv")
    assert (ran.code, "read as Europe/Berlin" in ran.err) == (0, True), ran.err
    assert list(answer().ts) == list(question.ts - pd.Timedelta(hours=2))
    assert set(answer().position_source) == {"observed", "motion"}


def test_tgain_makes_do_with_a_history_too_short_to_train_on(run, question):
    ran = run("restore", "question.csv", "--history", "question.csv", "--method", "tgain", "-o", "answer.csv")
    assert (ran.code, "shipped model" in ran.err) == (0, True), ran.err
    assert set(answer().position_source) == {"observed", "tgain"}


@contextmanager
def unchanged(dsn):
    everything = """SELECT (SELECT count(*) FROM pg_class), (SELECT s::text FROM retrace._state s),
                           (SELECT sum(count) FROM retrace.tdc), (SELECT count(*) FROM retrace.sources)"""
    with psycopg.connect(dsn, autocommit=True) as db:
        before = db.execute(everything).fetchone()
        yield
        assert db.execute(everything).fetchone() == before


def test_restore_equals_sql_and_changes_nothing(run, question, learned):
    with unchanged(learned):
        assert run("restore", "question.csv", "--dsn", learned, "-o", "answer.csv").code == 0
    with psycopg.connect(learned) as db, db.transaction(force_rollback=True):
        for seed, vehicle in enumerate(["007", "10", "9"]):
            holed(seed).insert(db, vehicle, "asked")
        expected = db.execute(
            "SELECT ST_X(geom), ST_Y(geom), speed_kmh, road_id::float8, trip_id"
            " FROM retrace.restore('TABLE asked') ORDER BY fix_id"
        ).fetchall()
    got = answer()[["lon", "lat", "speed_kmh", "road_id", "trip_id"]]
    np.testing.assert_allclose(got, np.array(expected, float), rtol=1e-7)


@pytest.mark.parametrize("every", [[], ["--every", "2s"]])
def test_batches_jobs_and_row_order_make_no_difference(run, question, learned, monkeypatch, every):
    run("restore", "question.csv", "--dsn", learned, "-o", "answer.csv", *every)
    monkeypatch.setattr(restore, "ROWS_PER_BATCH", 20)
    monkeypatch.setattr(restore, "ROWS_PER_BATCH_WITH_EVERY", 20)
    shuffled = question.sample(frac=1, random_state=0)
    shuffled.to_csv("shuffled.csv", index=False)
    assert run("restore", "shuffled.csv", "--dsn", learned, "--jobs", 2, "-o", "split.csv", *every).code == 0
    whole, split = answer(), answer("split.csv")
    assert list(split.vehicle_id.unique()) == list(shuffled.vehicle_id.unique())
    given = split.dropna(subset="ordinal")
    assert list(given.note) == list(shuffled.note.iloc[given.ordinal.astype(int) - 1])
    split = split.sort_values(["vehicle_id", "ts"], ignore_index=True)
    pd.testing.assert_frame_equal(whole.drop(columns="ordinal"), split.drop(columns="ordinal"), rtol=1e-7)


def test_every_adds_rows_without_carried_values(run, question, learned):
    run("restore", "question.csv", "--dsn", learned, "--every", "1s", "-o", "answer.gpkg")
    restored = gpd.read_file("answer.gpkg")
    assert set(restored.groupby("vehicle_id").ts.diff().dropna()) == {pd.Timedelta(seconds=1)}
    assert list(restored.note.dropna()) == list(question.note)
    assert restored.geometry.notna().all()


def test_every_has_a_limit_over_all_batches(run, question, learned, monkeypatch):
    monkeypatch.setattr(restore, "MOST_ROWS_WITH_EVERY", 200)
    ran = run("restore", "question.csv", "--dsn", learned, "--every", "1s", "-o", "answer.csv")
    assert (ran.code, "the limit is 200" in ran.err, Path("answer.csv").exists()) == (1, True, False)


def test_bad_rows_come_back_with_a_reason(run, question, learned):
    question.loc[2, "lon"] += 0.05
    question.loc[3, "ts"] = pd.NaT
    question.loc[4, "vehicle_id"] = None
    question.to_csv("question.csv", index=False)
    ran = run("restore", "question.csv", "--dsn", learned, "-o", "answer.csv")
    assert ran.code == 0, ran.err
    restored = answer().set_index("note")
    assert len(restored) == len(question)
    assert (restored.position_source["row 3"], restored.rejected_lon["row 3"]) == ("spike", question.lon[2])
    assert restored.position_source["row 4"] == "no_time"
    assert pd.isna(restored.vehicle_id["row 5"])


def test_a_reader_may_restore(run, question, learned):
    dsn = make_conninfo(learned, options="-c role=retrace_reader")
    ran = run("restore", "question.csv", "--dsn", dsn, "-o", "answer.csv")
    assert (ran.code, "road" in ran.out) == (0, True), ran.err


def test_a_read_only_database_is_explained(run, question, learned):
    dsn = make_conninfo(learned, options="-c default_transaction_read_only=on")
    ran = run("restore", "question.csv", "--dsn", dsn, "-o", "answer.csv")
    assert (ran.code, "temporary table" in ran.err, "primary" in ran.err) == (1, True, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.csv", "-o", "answer.csv"], "missing.csv: No such file"),
        (["question.csv", "-o", "answer.xlsx"], "End it in"),
        (["question.csv", "-o", "question.csv"], "is an input"),
        (["question.csv", "-o", "answer.csv", "--every", "often"], "often"),
        (["question.csv", "-o", "answer.csv", "--timezone", "Mars/Olympus"], "no time zone"),
        (["question.csv", "-o", "answer.csv", "--roads", "roads.osm"], "do not go with --dsn"),
    ],
)
def test_bad_arguments(run, question, learned, arguments, cause):
    ran = run("restore", *arguments, "--dsn", learned)
    assert (ran.code, cause in ran.err) == (1, True), ran.err
    assert [path.name for path in Path().iterdir()] == ["question.csv"]


def test_import_fixes_keeps_every_column_and_registers_the_table(run, question, dsn, db):
    db.execute("SELECT retrace.configure(timezone => 'Asia/Tokyo'); CREATE SCHEMA fleet")
    awkward = {'50% "; --': "é\0", "xmin": 7, "fix_id": "007", "depth": 1.5}
    question.assign(ts=question.ts.dt.tz_localize(None), **awkward).to_csv("local.csv", index=False)
    latin = make_conninfo(dsn, client_encoding="LATIN1")
    ran = run("import-fixes", "local.csv", "--dsn", latin, "--table", 'fleet."May 5%"')
    assert (ran.code, "Asia/Tokyo" in ran.err) == (0, True), ran.err
    rows = db.execute(
        """SELECT vehicle_id, ts, ST_X(geom), ST_SRID(geom), note, "50% ""; --", input_xmin, input_fix_id,
           depth FROM fleet."May 5%" ORDER BY fix_id"""
    ).fetchall()
    first = question.iloc[0]
    assert rows[0] == ("007", first.ts - pd.Timedelta(hours=9), first.lon, 4326, "row 1", "é", 7, "007", 1.5)
    assert [row[2] is None for row in rows] == list(question.lon.isna())
    assert db.execute("SELECT name, speed_kmh FROM retrace.sources").fetchall() == [
        ('fleet."May 5%"', "speed_kmh")
    ]


def test_import_fixes_adds_only_when_told_to_and_all_or_nothing(run, question, dsn, db):
    question.assign(seats=4).to_csv("a.csv", index=False)
    assert run("import-fixes", "a.csv", "--dsn", dsn).code == 0
    assert "--append" in run("import-fixes", "a.csv", "--dsn", dsn).err
    question.assign(seats=[4] * (len(question) - 1) + [2.5]).to_csv("fraction.csv", index=False)
    assert "2.5" in run("import-fixes", "fraction.csv", "--dsn", dsn, "--append").err
    question.assign(colour="red").to_csv("wider.csv", index=False)
    assert "no column 'colour'" in run("import-fixes", "wider.csv", "--dsn", dsn, "--append").err
    assert run("import-fixes", "question.csv", "--dsn", dsn, "--append").code == 0
    assert db.execute("SELECT count(*), count(seats) FROM fixes").fetchone() == (
        2 * len(question),
        len(question),
    )


@pytest.mark.parametrize(
    ("name", "reader"), [("cube.parquet", gpd.read_parquet), ("cube.gpkg", gpd.read_file)]
)
def test_export_writes_the_cube(run, learned, name, reader):
    assert run("export", "--dsn", learned, "-o", name).code == 0
    cells = reader(name)
    with psycopg.connect(learned) as db:
        expected = db.execute("SELECT road_id, speed_kmh FROM retrace.tdc ORDER BY 1").fetchall()
    assert list(zip(cells.road_id, cells.speed_kmh, strict=True)) == expected
    assert set(zip(cells.day, cells.local_time, cells["name"], strict=True)) == {(1, "08:00", "=Main")}
    assert cells.to_crs(cells.estimate_utm_crs()).length.to_numpy() == pytest.approx(cells.length_m, rel=0.01)
    assert "no cell at that day" in run("export", "--dsn", learned, "--day", "tue", "-o", name).err


def test_export_writes_osrm_speeds_in_the_direction_driven(run, learned):
    assert (
        run("export", "--dsn", learned, "--osrm", "--day", "mon", "--at", "08:30", "-o", "speeds.csv").code
        == 0
    )
    lines = [tuple(map(int, line.split(","))) for line in Path("speeds.csv").read_text().splitlines()]
    speeds = {(start, end): kmh for start, end, kmh in lines}
    streets = Streets.grid(3, 3)
    west, east = streets.node((200, 0)), streets.node((400, 0))
    assert speeds[west, east] == pytest.approx(40, abs=3)
    assert (east, west) not in speeds
    assert len(speeds) == len(lines)
    assert "--day" in run("export", "--dsn", learned, "--osrm", "-o", "speeds.csv").err


def test_export_of_nothing_is_refused(run, dsn):
    assert "the cube is empty" in run("export", "--dsn", dsn, "-o", "cube.gpkg").err
    assert not Path("cube.gpkg").exists()


def test_evaluate_prints_what_sql_returns(run, learned):
    ran = run("evaluate", "--dsn", learned)
    with psycopg.connect(learned) as db:
        expected = db.execute(
            "SELECT task, method, mean_m FROM retrace.evaluate() WHERE mean_m IS NOT NULL"
        ).fetchall()
    printed = [line.split() for line in ran.out.splitlines()]
    assert expected
    for task, method, mean_m in expected:
        assert [task, method, f"{mean_m:.1f}"] in [[*line[:2], *line[3:4]] for line in printed]
    pd.concat(table(drive(ROUTE * 3, seed=n, noise=12), n) for n in (20, 21)).to_csv(
        "unseen.csv", index=False
    )
    with unchanged(learned):
        unseen = run("evaluate", "unseen.csv", "--dsn", learned)
    assert (unseen.code, "mean_m" in unseen.out, unseen.out != ran.out) == (0, True, True)
