"""The routes that are stored with the trips stand in for a second match."""

import io

import numpy as np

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
    db.execute("UPDATE retrace._trips SET route = NULL WHERE trip_id % 2 = 0")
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
