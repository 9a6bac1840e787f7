"""The routes that are stored with the trips stand in for a second match."""

import io
import struct

import numpy as np
import pytest

from learning import learn_town, one

FIT = "SELECT retrace._fit_model('retrace._lots')"


def profile(db):
    model = np.load(io.BytesIO(one(db, FIT)))
    return model["road_id"], model["sums"].sum(axis=0), model["turn_count"].sum()


def test_a_fit_learns_the_same_from_stored_routes_as_from_matching_again(db):
    learn_town(db)
    db.execute("""DO $$
from pg_retrace.learn import fit
GD["match"], fit.match_plainly = fit.match_plainly, None
$$ LANGUAGE plpython3u""")
    roads, sums, turns = profile(db)
    db.execute("""DO $$
from pg_retrace.learn import fit
fit.match_plainly = GD["match"]
$$ LANGUAGE plpython3u""")
    db.execute("UPDATE retrace._tracks SET route = NULL WHERE unit_id % 2 = 0")
    matched_roads, matched_sums, matched_turns = profile(db)
    assert len(roads) > 50 and np.array_equal(roads, matched_roads)
    assert np.allclose(sums, matched_sums, rtol=0.01, atol=5) and abs(turns / matched_turns - 1) < 0.01


def test_routes_over_roads_that_are_gone_are_matched_again(db):
    learn_town(db)
    gone = one(db, "SELECT mode() WITHIN GROUP (ORDER BY road_id) FROM retrace.traversals")
    before, _, _ = profile(db)
    db.execute("DELETE FROM retrace.roads WHERE road_id = %s", [gone])
    after, _, _ = profile(db)
    assert gone in before and gone not in after and len(after) > 0.9 * len(before)


PATH = """SELECT ST_AsBinary(
    retrace._trip_path(ARRAY[%s::bytea], ARRAY[%s::bytea], '-infinity', 'infinity', NULL, NULL))"""
PIECE_AT, ANCHOR_AT = 6, -12  # the first piece, and the last anchor


def test_paths_follow_the_stored_route_without_matching(db):
    learn_town(db, days=1)
    lengths = "SELECT array_agg(ST_Length(geom::geography) ORDER BY trip_id) FROM retrace.trip_paths"
    with db.transaction(force_rollback=True):
        db.execute("UPDATE retrace._tracks SET route = NULL")
        matched = one(db, lengths)
    db.execute("DO 'from pg_retrace.store import path; path.match_plainly = None' LANGUAGE plpython3u")
    assert len(matched) > 10 and one(db, lengths) == pytest.approx(matched, abs=1)


def test_a_damaged_route_is_matched_again(db):
    learn_town(db, days=1)
    track, route = db.execute("SELECT track, route FROM retrace._tracks ORDER BY fixes DESC").fetchone()
    matched = one(db, PATH, [track, b""])
    assert one(db, PATH, [track, route]) != matched  # by rounding

    def changed(at, layout, value):
        damaged = bytearray(route)
        struct.pack_into(layout, damaged, at, value)
        return bytes(damaged)

    for name, damaged in {
        "cut short": route[:-1],
        "no count": route[:3],
        "too many pieces": changed(2, "<I", 2**32 - 1),
        "no such road": changed(PIECE_AT, "<q", -5),
        "entered before the road": changed(PIECE_AT + 8, "<f", -1e9),
        "entered nowhere": changed(PIECE_AT + 8, "<f", np.nan),
        "left before it is entered": changed(PIECE_AT + 12, "<f", -1),
        "left beyond the road": changed(PIECE_AT + 12, "<f", 1e9),
        "a row beyond the track": changed(ANCHOR_AT, "<i", 10**6),
        "a row before the track": changed(ANCHOR_AT, "<i", -1),
        "rows out of order": changed(ANCHOR_AT, "<i", 0),
        "no such piece": changed(ANCHOR_AT + 4, "<i", 10**6),
        "no offset": changed(ANCHOR_AT + 8, "<f", np.inf),
    }.items():
        assert one(db, PATH, [track, damaged]) == matched, name
