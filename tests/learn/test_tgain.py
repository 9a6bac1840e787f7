"""tgain_impute and restore(method => 'tgain'), with the shipped model."""

import numpy as np
import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from builders import drive, select
from pg_retrace.core.arrays import concatenate, take
from pg_retrace.core.schema import Tracks
from pg_retrace.learn.masking import FOR_TGAIN, Masker
from pg_retrace.simulate.fleet import drive_day
from pg_retrace.simulate.load import load_drive
from pg_retrace.simulate.town import Town
from pg_retrace.tgain import SHIPPED_SCRIPT, SHIPPED_WEIGHTS, model, network, synthetic, windows
from pg_retrace.tgain.impute import impute

CORNER = [(0, 0), (1500, 0), (1500, 1500)]


@pytest.fixture(scope="module")
def db(new_database):
    """One backend for all these tests, which imports torch once."""
    with new_database() as dsn, psycopg.connect(dsn, autocommit=True) as connection:
        yield connection


@pytest.fixture(scope="module")
def shipped():
    return model.from_script(SHIPPED_SCRIPT.read_bytes())


def with_holes(trace, rows):
    trace = trace[:]
    trace.x[rows] = trace.speed_kmh[rows] = np.nan
    return trace


def test_holes_are_filled_and_observed_values_come_back_bit_for_bit(db):
    trace = with_holes(drive(CORNER, noise=2), slice(1, -1, 3))
    holes = np.isnan(trace.x)
    rows = trace.call(db, "tgain_impute")
    sources = np.where(holes, "tgain", "observed").tolist()
    assert [row.position_source for row in rows] == [row.speed_source for row in rows] == sources
    assert trace.errors(rows)[holes].mean() < 5
    assert np.array([row.speed_kmh for row in rows])[holes] == pytest.approx(40, abs=5)
    assert [row.radius_m is not None and row.radius_m > 0 for row in rows] == holes.tolist()
    given = db.execute("SELECT unnest(%s::text[]::geometry[])", trace.arrays()[1:2]).fetchall()
    assert [(row.geom,) for row in rows if row.position_source == "observed"] == [g for g in given if g[0]]


def test_the_same_call_gives_the_same_answer(db):
    trace = with_holes(drive(CORNER), slice(2, -1, 2))
    first, *later = (trace.call(db, "tgain_impute") for _ in range(4))
    assert later == [first] * 3


def test_a_spike_is_replaced_and_kept(db):
    trace = drive(CORNER, noise=2)
    trace.y[10] += 800
    rows = trace.call(db, "tgain_impute")
    assert [row.ordinal for row in rows if row.rejected_geom] == [11]
    assert rows[10].position_source == "spike"
    assert trace.errors(rows)[10] < 10


def test_leading_and_trailing_gaps_are_less_sure_the_further_they_reach(db):
    trace = with_holes(drive([(0, 0), (2000, 0)], noise=1), [0, 1, 2, -3, -2, -1])
    rows = trace.call(db, "tgain_impute")
    assert trace.errors(rows)[[2, -3]].max() < 20
    assert rows[0].radius_m > rows[2].radius_m
    assert rows[-1].radius_m > rows[-3].radius_m


def test_nothing_observed_gives_empty_rows(db):
    rows = with_holes(drive(CORNER)[:4], slice(None)).call(db, "tgain_impute")
    assert [(row.geom, row.speed_kmh, row.position_source) for row in rows] == [(None, None, "missing")] * 4
    assert drive(CORNER)[:0].call(db, "tgain_impute") == []


def test_one_fix_gets_no_invented_speed(db):
    [row] = drive(CORNER)[:1].call(db, "tgain_impute", speeds=False)
    assert (row.position_source, row.speed_kmh) == ("observed", None)


def test_speed_and_heading_follow_from_movement(db):
    rows = with_holes(drive([(0, 0), (2000, 0)], noise=1), [9]).call(db, "tgain_impute", speeds=False)
    assert (rows[9].speed_kmh, rows[9].heading_deg) == pytest.approx((40, 90), abs=3)


def test_every_adds_rows_and_changes_no_other(db):
    with_holes(drive([(0, 0), (4000, 0)], every=30, noise=2), [4]).insert(db, table="sparse")
    plain = select(db, "retrace.restore('TABLE sparse', method => 'tgain')")
    dense = select(db, "retrace.restore('TABLE sparse', every => '1 s', method => 'tgain')")
    assert [row.x for row in dense] == pytest.approx(np.arange(361) * 40 / 3.6, abs=20)
    assert [row.x for row in dense if row.ordinal] == pytest.approx([row.x for row in plain], abs=0.01)


def test_the_network_beats_the_smoother_on_a_fleet_it_never_saw(db):
    zeroed = network.Generator()
    db.execute(
        "SELECT retrace.tgain_register('zeroed', %s, %s)", [model.to_script(zeroed), model.to_weights(zeroed)]
    )
    load_drive(db, "fleet", drive_day(Town(6), 4))
    db.execute("""
        CREATE VIEW holed AS SELECT vehicle_id, ts, CASE WHEN kept THEN geom END AS geom, geom AS truth,
               CASE WHEN kept THEN speed_kmh END AS speed_kmh
        FROM (SELECT *, abs(hashtext(extract(epoch FROM ts)::text)) % 10 < 6 AS kept FROM fleet) AS fixes""")
    query = """
        SELECT avg(metres), avg((metres <= radius_m)::int)::float8 FROM (
            SELECT ST_DistanceSphere(restored.geom, truth) AS metres, radius_m
            FROM retrace.restore('TABLE holed', method => 'tgain', model => %s) AS restored
            JOIN holed ON (holed.vehicle_id::text, holed.ts) = (restored.vehicle_id, restored.ts)
            WHERE holed.geom IS NULL) AS errors"""
    (error, within), (smoother_error, _) = (
        db.execute(query, [name]).fetchone() for name in ("default", "zeroed")
    )
    assert error < 0.97 * smoother_error
    assert 0.85 < within < 0.96


def test_the_shipped_weights_are_those_of_the_shipped_script(shipped):
    question = masked(0).question
    assert np.allclose(
        impute(model.from_weights(SHIPPED_WEIGHTS.read_bytes()), question), impute(shipped, question)
    )


def test_torch_is_imported_only_for_tgain_and_takes_one_thread(dsn):
    with psycopg.connect(dsn, autocommit=True) as db:
        db.execute("""
            CREATE FUNCTION threads() RETURNS int LANGUAGE plpython3u AS
            'import sys; torch = sys.modules.get("torch"); return torch and torch.get_num_threads()'""")
        trace = with_holes(drive(CORNER), [5])
        trace.call(db, "htb_kf")
        assert db.execute("SELECT threads()").fetchone() == (None,)
        trace.call(db, "tgain_impute")
        assert db.execute("SELECT threads()").fetchone() == (1,)


def test_without_torch_the_error_says_what_to_install(dsn):
    with psycopg.connect(dsn, autocommit=True) as db:
        db.execute("DO LANGUAGE plpython3u 'import sys; sys.modules[\"torch\"] = None'")
        trace = with_holes(drive(CORNER), [5])
        with pytest.raises(psycopg.errors.FeatureNotSupported, match="TGAIN needs torch") as raised:
            trace.call(db, "tgain_impute")
        assert "pip install" in raised.value.diag.message_hint
        assert "Traceback" not in str(raised.value)
        assert trace.call(db, "htb_kf")[5].geom


def masked(seed, trips=6):
    rng = np.random.default_rng(seed)
    return Masker(synthetic.tracks(trips, rng), rng).mixed(FOR_TGAIN)


def test_turning_and_moving_a_track_turns_and_moves_the_answer(shipped):
    tracks, angle, offset = masked(1).question, 1.0, 5e5 - 2e5j
    moved = (tracks.x + 1j * tracks.y) * np.exp(1j * angle) + offset
    here = impute(shipped, tracks)
    there = impute(
        shipped, tracks._replace(x=moved.real.copy(), y=moved.imag.copy(), heading=tracks.heading - angle)
    )
    difference = np.abs((here.x + 1j * here.y) * np.exp(1j * angle) + offset - (there.x + 1j * there.y))
    assert np.quantile(difference[np.isnan(tracks.x)], 0.95) < 0.01  # standing still, a row has no direction


def test_a_trip_gets_the_same_answer_alone_and_among_thousands_of_rows(shipped):
    tracks = masked(2, trips=80).question
    alone = [impute(shipped, take(tracks, tracks.track == trip)) for trip in range(80)]
    assert np.allclose(concatenate(alone), impute(shipped, tracks), atol=0.05)


ROW = st.tuples(
    st.sampled_from([0, 0.001, 1, 5, 900]), st.sampled_from([0, 0.1, 50]), st.booleans(), st.booleans()
)


@settings(max_examples=40)
@given(st.lists(ROW, min_size=1, max_size=150), st.data())
def test_any_trip_gets_finite_answers(shipped, rows, data):
    seconds, speed, has_position, has_speed = map(np.array, zip(*rows, strict=True))
    has_position[data.draw(st.integers(0, len(rows) - 1))] = True
    x = np.where(has_position, np.cumsum(seconds * speed), np.nan)
    t, none = np.cumsum(seconds, dtype=float), np.full(len(rows), np.nan)
    tracks = Tracks(
        np.zeros(len(rows), np.int32),
        t,
        x,
        x / 2,
        np.where(has_speed, speed, np.nan),
        none,
        ~has_position & ~has_speed,
        np.zeros(len(rows)),
    )
    estimate = impute(shipped, tracks)
    assert np.isfinite(estimate).all()
    assert (estimate.x[has_position] == x[has_position]).all()
    assert (estimate.speed >= 0).all()


@given(st.lists(st.integers(1, 300), min_size=1, max_size=4))
def test_every_row_is_read_in_its_own_trip_with_context_on_both_sides(lengths):
    trip = np.repeat(np.arange(len(lengths)), lengths)
    cut = windows.cut(Tracks(trip, *np.zeros((5, len(trip))), np.zeros(len(trip), bool), np.zeros(len(trip))))
    assert (cut.rows.flat[cut.before] == np.arange(len(trip))).all()
    assert all(len(set(trip[window[window >= 0]])) == 1 for window in cut.rows)
    earlier = np.concatenate([np.arange(length) for length in lengths])
    later, place = np.repeat(lengths, lengths) - 1 - earlier, cut.before % windows.LENGTH
    assert (place >= np.minimum(earlier, windows.MARGIN)).all()
    assert (windows.LENGTH - 1 - place >= np.minimum(later, windows.MARGIN)).all()
