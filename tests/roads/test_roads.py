"""Importing OpenStreetMap files."""

from itertools import pairwise

import psycopg
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from builders import Streets
from pg_retrace.admin.roads import import_roads
from pg_retrace.errors import RetraceError

# The tags of a way drawn eastwards, and who may then drive east and west.
RULES = [
    ({}, "all", "all"),
    ({"oneway": "yes"}, "all", None),
    ({"oneway": "-1"}, None, "all"),
    ({"oneway": "reversible"}, "all", "all"),
    ({"junction": "roundabout"}, "all", None),
    ({"highway": "motorway"}, "all", None),
    ({"highway": "motorway", "oneway": "no"}, "all", "all"),
    ({"oneway": "yes", "oneway:bus": "no"}, "all", "bus"),
    ({"oneway": "yes", "busway:left": "opposite_lane"}, "all", "bus"),
    ({"highway": "busway"}, "bus", "bus"),
    ({"access": "no", "psv": "yes"}, "bus", "bus"),
    ({"highway": "pedestrian", "bus": "designated"}, "bus", "bus"),
    ({"access": "private"}, "all", "all"),
    ({"access": "no", "motorcar": "yes"}, "all", "all"),
    ({"access": "no"}, None, None),
    ({"motor_vehicle": "no"}, None, None),
    ({"highway": "footway"}, None, None),
    ({"highway": "footway", "access": "yes"}, None, None),
    ({"highway": "construction"}, None, None),
    ({"highway": "service", "area": "yes"}, None, None),
    ({"highway": None, "route": "ferry", "motorcar": "yes", "foot": "yes"}, "all", "all"),
    ({"highway": None, "route": "ferry", "foot": "yes"}, None, None),
]


def side_by_side(db, taggings, columns):
    """For each tagging, the columns of its way's eastward and westward segment, or None."""
    streets = Streets()
    ways = [streets.way([(0, 50 * row), (100, 50 * row)], **tags) for row, tags in enumerate(taggings)]
    streets.load(db)
    found = db.execute(f"SELECT osm_way_id, source < target, {columns} FROM retrace.roads")
    segments = {(way, east): values[0] if len(values) == 1 else tuple(values) for way, east, *values in found}
    return [(segments.get((way, True)), segments.get((way, False))) for way in ways]


def ids(db):
    return dict(db.execute("SELECT osm_node_ids::text, road_id FROM retrace.roads").fetchall())


def token(db):
    return db.execute("SELECT roads_token FROM retrace._state").fetchone()


def test_grid_is_cut_at_junctions_into_true_lengths(db):
    streets = Streets.grid(3, 2)
    streets.way([(200, 0), (200, -50)], highway="footway")
    imported = streets.load(db)
    assert (imported.roads, imported.added, imported.removed, imported.cut_ways) == (34, 34, 0, 0)
    lengths = [length for (length,) in db.execute("SELECT length_m FROM retrace.roads")]
    assert lengths == pytest.approx([200] * 34, abs=0.05)


def test_who_may_drive_which_way(db):
    found = side_by_side(db, [tags for tags, *_ in RULES], "CASE WHEN bus_only THEN 'bus' ELSE 'all' END")
    assert [(tags, *who) for (tags, *_), who in zip(RULES, found, strict=True)] == RULES


def test_speed_limits(db):
    spellings = ["50", "30 mph", "10 knots", "none", "DE:urban", "0", "50;30", "9" * 50]
    taggings = [{"maxspeed": limit} for limit in spellings] + [{"maxspeed": 70, "maxspeed:backward": 50}]
    east, west = zip(*side_by_side(db, taggings, "round(speed_limit_kmh)"), strict=True)
    assert east == (50, 48, 19, None, None, None, None, None, 70)
    assert west == (*east[:-1], 50)


def test_attributes(db):
    name = "Rue d'O\"r\\ <b>\t北京"
    taggings = [
        {"name": name, "tunnel": "building_passage", "bridge": "no"},
        {"highway": "road", "ref": "B 4", "bridge": "viaduct"},
        {"highway": None, "route": "ferry"},
        {"junction": "roundabout"},
    ]
    assert [east for east, _ in side_by_side(db, taggings, "class, name, tunnel, bridge, roundabout")] == [
        ("residential", name, True, False, False),
        (None, "B 4", False, True, False),
        ("ferry", None, False, False, False),
        ("residential", None, False, False, True),
    ]


def test_clipped_way_is_reported_and_not_bridged(db):
    streets = Streets()
    streets.way([(0, 0), (100, 0), (500, 0), (100, 100), (0, 100)], oneway="yes")
    streets.way([(600, 0), (700, 0)])
    imported = streets.load(db, keep=lambda x, y: x < 300)
    assert imported.cut_ways == 2
    assert "2 ways are cut short" in " ".join(imported.notes())
    assert set(ids(db)) == {"{1,2}", "{4,5}"}


def test_two_nodes_at_one_place_both_stay_junctions(db):
    streets = Streets()
    streets.way([(0, 0), (100, 0), (100, 0, 1), (200, 0)], oneway="yes")
    streets.way([(100, 0), (100, 100)], oneway="yes")
    streets.way([(100, 0, 1), (100, -100)], oneway="yes")
    streets.load(db)
    assert set(ids(db)) == {"{1,2}", "{2,3}", "{3,4}", "{2,5}", "{3,6}"}


def test_length_across_the_antimeridian(db):
    streets = Streets(origin=(179.999, -16.8))
    streets.way([(0, 0), (500, 0)], oneway="yes")
    streets.load(db)
    assert db.execute("SELECT round(length_m) FROM retrace.roads").fetchall() == [(500,)]


POINTS = st.tuples(st.integers(0, 3), st.integers(0, 2)).map(lambda point: (100 * point[0], 100 * point[1]))


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(POINTS, min_size=2, max_size=8).filter(lambda way: way[0] != way[1]), min_size=1))
def test_segments_cover_each_way_once_and_meet_only_at_their_ends(db, ways):
    streets = Streets()
    for points in ways:
        streets.way(points, oneway="yes")
    streets.load(db)
    segments = db.execute(
        "SELECT osm_way_id, osm_node_ids, source, target, ST_NPoints(geom) FROM retrace.roads"
    ).fetchall()

    def steps(way, nodes):
        return {(way, a, b) for a, b in pairwise(nodes) if a != b}

    assert set().union(*(steps(way, nodes) for way, nodes, *_ in segments)) == set().union(
        *(steps(way, nodes) for way, (nodes, _) in streets.ways.items())
    )
    everywhere = [node for _, nodes, *_ in segments for node in nodes]
    for _, nodes, source, target, vertices in segments:
        assert (nodes[0], nodes[-1], len(nodes)) == (source, target, vertices)
        assert all(everywhere.count(node) == 1 for node in nodes[1:-1])


def test_reimport_keeps_the_ids_of_unchanged_segments(db):
    streets = Streets.grid(2, 1)
    streets.load(db)
    first, first_token = ids(db), token(db)
    assert streets.load(db).added == 0
    assert (ids(db), token(db)) == (first, first_token)

    streets.ways[1][1]["name"] = "Renamed"
    streets.ways[3][1]["maxspeed"] = "20"
    imported = streets.load(db)
    changed = {nodes: road for nodes, road in ids(db).items() if road != first[nodes]}
    assert (imported.added, imported.removed, set(changed)) == (2, 2, {"{1,4}", "{4,1}"})
    assert min(changed.values()) > max(first.values())
    assert db.execute("SELECT count(*) FROM retrace.roads WHERE name = 'Renamed'").fetchone() == (4,)
    assert token(db) != first_token


def test_time_zone_is_looked_up_unless_set(db):
    assert Streets.grid(1, 1, origin=(-122.6, 45.5)).load(db, timezone=None).timezone == "America/Los_Angeles"
    moved = Streets.grid(1, 1).load(db, timezone=None)
    assert (moved.timezone, moved.local_timezone) == ("America/Los_Angeles", "Europe/Berlin")
    Streets.grid(1, 1).load(db, timezone="Asia/Tokyo")
    assert db.execute("SELECT timezone FROM retrace.settings").fetchone() == ("Asia/Tokyo",)


def test_failed_imports_change_nothing(db, dsn, tmp_path):
    Streets.grid(1, 1).load(db)
    before = ids(db)
    other = Streets.grid(3, 3)
    whole = other.write(tmp_path / "whole.osm")
    (tmp_path / "half.osm").write_bytes(whole.read_bytes()[:-200])
    (tmp_path / "noise.osm.pbf").write_bytes(bytes(range(256)) * 20)
    (tmp_path / "map.txt").write_text("roads")
    Streets.grid(1, 1, highway="footway").write(tmp_path / "paths.osm")
    other.write(tmp_path / "no-nodes.osm", keep=lambda x, y: False)
    other.write(tmp_path / "one-node.osm", keep=lambda x, y: x + y == 0)
    for name, cause in [
        ("half.osm", "could not import .*XML"),
        ("noise.osm.pbf", "could not import .*PBF"),
        ("map.txt", "could not import .*format"),
        ("paths.osm", "no drivable way"),
        ("no-nodes.osm", "none of their nodes"),
        ("one-node.osm", "no drivable road"),
    ]:
        with pytest.raises((RetraceError, psycopg.DataError), match=cause):
            import_roads(dsn, tmp_path / name, "Asia/Tokyo")
    with pytest.raises(psycopg.DataError, match="Mars/Olympus"):
        import_roads(dsn, whole, "Mars/Olympus")
    assert ids(db) == before
    assert db.execute(
        "SELECT timezone, to_regnamespace('_retrace_osm') FROM retrace.settings"
    ).fetchall() == [("UTC", None)]


def test_the_file_is_blamed_only_for_its_own_faults(db, dsn, tmp_path):
    whole = Streets.grid(1, 1).write(tmp_path / "whole.osm")
    lines = whole.read_text()
    faulty = {"half.osm": lines[:-50], "unsorted.osm": lines.replace('node id="1"', 'node id="99"')}
    for name, text in (faulty | dict.fromkeys(["a.osm.pbf", "a.osm.bz2", "a.txt"], "roads")).items():
        (tmp_path / name).write_text(text)
        with pytest.raises(RetraceError) as raised:
            import_roads(dsn, tmp_path / name)
        assert "OpenStreetMap file" in (raised.value.hint or ""), raised.value
    db.execute("CREATE ROLE roads_once LOGIN CONNECTION LIMIT 1 IN ROLE retrace_admin")
    with pytest.raises(RetraceError, match="too many connections") as raised:
        import_roads(f"{dsn} user=roads_once", whole)
    assert raised.value.hint is None


def test_an_admin_imports_and_a_reader_cannot(db, dsn, tmp_path):
    db.execute("CREATE ROLE roads_admin LOGIN IN ROLE retrace_admin")
    db.execute("CREATE ROLE roads_reader LOGIN IN ROLE retrace_reader")
    db.execute("CREATE SCHEMA _retrace_osm CREATE TABLE ways ()")  # as a killed import leaves it
    path = Streets.grid(1, 1).write(tmp_path / "block.osm")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        import_roads(f"{dsn} user=roads_reader", path)
    assert import_roads(f"{dsn} user=roads_admin", path).added == 8
    db.execute("SET ROLE roads_admin")
    reloaded = db.execute("SELECT removed FROM retrace.load_roads('SELECT geom FROM retrace.roads')")
    assert reloaded.fetchone() == (8,)


def test_postgis_may_be_in_a_schema_off_the_search_path(db):
    db.execute("DROP EXTENSION postgis CASCADE; CREATE SCHEMA gis; CREATE EXTENSION postgis SCHEMA gis")
    db.execute("CREATE EXTENSION retrace")
    assert Streets.grid(1, 1).load(db).roads == 8
    reloaded = db.execute("SELECT roads FROM retrace.load_roads('SELECT geom FROM retrace.roads')")
    assert reloaded.fetchone() == (8,)
