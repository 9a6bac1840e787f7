"""Reading and writing files, without a server."""

import bz2
import gzip
import json
import lzma
import sqlite3
import tracemalloc
import zipfile
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import reduce
from operator import xor

import geopandas as gpd
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pg_retrace.errors import RetraceError
from pg_retrace.files import packed, times, write
from pg_retrace.files.options import ReadOptions
from pg_retrace.files.read import read_fixes

CLEAN = """vehicle_id,ts,lon,lat,speed_kmh,note
007,2024-01-31 08:00:00,13.5,52.25,36.5,a
007,2024-01-31 08:00:05,,,,b
007,2024-01-31 08:00:10,13.501,52.25,36.5,c
"""
START = datetime(2024, 1, 31, 8, tzinfo=UTC)
EXPECTED = {
    "vehicle_id": ["007"] * 3,
    "ts": [START + timedelta(seconds=s) for s in (0, 5, 10)],
    "lon": [13.5, None, 13.501],
    "lat": [52.25, None, 52.25],
    "speed_kmh": [36.5, None, 36.5],
    "heading_deg": [None] * 3,
    "note": ["a", "b", "c"],
}


@pytest.fixture
def read(tmp_path):
    def run(content, name="fixes.csv", zone="UTC", **options):
        path = tmp_path / name
        if content is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        fixes = read_fixes(path, ReadOptions(**options))
        return fixes.in_zone(zone, options.get("repeated_hour")).to_pydict()

    return run


def refusal(read, *arguments, **options):
    with pytest.raises(RetraceError) as raised:
        read(*arguments, **options)
    return f"{raised.value} {raised.value.hint}"


def test_accuracy_is_found_and_trips_only_by_their_own_name(read):
    content = "vehicle_id;ts;lon;lat;{};{}\na;2024-01-31 08:00;1;2;4,5;007\na;2024-01-31 08:01;1;2;;NULL\n"
    for name in ("accuracy", "Accuracy (m)", "horizontalAccuracy"):
        fixes = read(content.format(name, "trip_id"))
        assert (fixes["accuracy_m"], "trip_key" in fixes) == ([4.5, None], False)
    assert read(content.format("acc", "trip_key"))["trip_key"] == ["007", None]
    fixes = read(content.format("trip_key", "fare"), trip="fare")
    assert (fixes["trip_key"], fixes["input_trip_key"]) == (["007", None], ["4,5", None])
    assert read(content.format("epe", "fare"), accuracy="epe")["accuracy_m"] == [4.5, None]
    in_words = content.format("accuracy", "fare").replace("4,5", "high")
    assert read(in_words)["accuracy"] == ["high", None]
    assert "'high' in column 'accuracy'" in refusal(read, in_words, accuracy="accuracy")


@pytest.mark.parametrize(
    ("cells", "metres"),
    [
        (["4.5", "12", "1,500"], [4.5, 12, 1500]),
        (["4.5", "", "12", "1,500.5"], [4.5, None, 12, 1500.5]),
        (["4,5", "1.500,5", "1 500", "1\u202f500,5"], [4.5, 1500.5, 1500, 1500.5]),
        (["4,125", "12,375", "3"], [4.125, 12.375, 3]),
    ],
)
def test_an_accuracy_may_be_in_the_thousands(read, cells, metres):
    content = "vehicle;ts;lon;lat;accuracy\n" + "".join(f"a;2024-01-31 08:00;1;2;{cell}\n" for cell in cells)
    assert read(content)["accuracy_m"] == metres


def at(*spellings):
    return "vehicle,time,lon,lat\n" + "".join(f'a,"{spelling}",1,2\n' for spelling in spellings)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ";").replace(".", ","),
        "Fleet export,,,,,\nDate,4 May\n\n" + CLEAN,
        "sep=,\n" + CLEAN.replace("a\n", "a\n\n   \n,,,,,\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("note", "note,"),
        CLEAN.replace(",,,,b", ",NaN,n/a,NULL,b"),
        CLEAN.replace("note\n", "note\n,-,-,-,-,units\n"),
        CLEAN + "Total,,2700.1,1040.5,73,\n",
        CLEAN.replace("vehicle_id,ts,lon,lat,speed_kmh", '"vehicleId", Timestamp ,LNG,Latitude,Speed (km/h)'),
    ],
)
def test_spellings_of_one_table_read_alike(read, content):
    assert read(content) == EXPECTED


COMPRESS = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.mark.parametrize(("suffix", "compress"), COMPRESS.items())
def test_compressed_files(read, suffix, compress):
    stored = compress(CLEAN.encode())
    assert read(stored, "fixes.CSV" + suffix) == EXPECTED
    assert "cannot be decompressed" in refusal(read, stored[:-12], "cut.csv" + suffix)


def bounded_refusal(read, *arguments):
    """The refusal, which must have come before the content was in memory."""
    tracemalloc.start()
    try:
        message = refusal(read, *arguments)
        assert tracemalloc.get_traced_memory()[1] < 20 * packed.MB
    finally:
        tracemalloc.stop()
    return message


@pytest.mark.parametrize("suffix", [".bz2", ".xz", ".zst", ".gz"])
def test_what_unpacks_to_gigabytes_is_refused(read, suffix, monkeypatch):
    monkeypatch.setattr(packed, "MOST_BYTES", 60 * packed.MB)
    bomb = COMPRESS[suffix](b"\n" * packed.MB) * 2000
    assert "unpacks to more than 60 MB" in bounded_refusal(read, bomb, "fixes.csv" + suffix)


def test_the_limit_grows_with_the_input_and_is_shared_by_its_files(read, tmp_path, monkeypatch):
    monkeypatch.setattr(packed, "ANY_INPUT_BYTES", packed.MB)
    padded = COMPRESS[".zst"](CLEAN.encode() + b"\n" * 900_000)
    assert read(padded, "days/1.csv.zst") == read(padded, "days/2.csv.zst") == EXPECTED
    assert "unpacks to more than 1 MB" in refusal(read, None, "days")
    for name, member in (("fixes.csv", CLEAN + "\n" * 3 * packed.MB), ("fixes.csv.zst", padded * 2)):
        with zipfile.ZipFile(tmp_path / "days.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(name, member)
        assert "unpacks to more than 1 MB" in refusal(read, None, "days.zip")
    rows = "".join(f"a,{1_700_000_000 + second},13.5,52.25\n" for second in range(100_000))
    assert len(read(gzip.compress(f"vehicle,ts,lon,lat\n{rows}".encode()), "big.csv.gz")["ts"]) == 100_000


def repeated(value, count):
    return pa.array([value]).take(pa.repeat(0, count))


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (lambda: repeated(0.0, 1_000_000), {}),
        (lambda: repeated("a" * 10_000, 1000), {}),
        (lambda: repeated({"notes": ["a" * 10_000]}, 1000), {}),
        (lambda: repeated(b"a" * 10_000, 1000).cast(pa.binary(10_000)), {}),
        (
            lambda: repeated("a" * 10_000, 1000),
            {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"},
        ),
    ],
)
def test_parquet_counts_as_what_it_would_be_in_memory(read, tmp_path, monkeypatch, column, options):
    monkeypatch.setattr(packed, "ANY_INPUT_BYTES", packed.MB)
    monkeypatch.setattr(pyarrow.parquet.ParquetFile, "read", lambda file: pytest.fail("it was read"))
    pyarrow.parquet.write_table(
        pa.table({"x": column()}), tmp_path / "a.parquet", compression="zstd", **options
    )
    assert "unpacks to more than" in refusal(read, None, "a.parquet")


@pytest.mark.parametrize("name", ["fixes.csv", "fixes.nmea", "fixes.plt"])
def test_an_endless_line_is_refused(read, tmp_path, name):
    with (tmp_path / name).open("w") as file:
        file.write(CLEAN)
        file.truncate(100 * packed.MB)
    assert "line of more than 1 MB" in bounded_refusal(read, None, name)


def test_long_lines_and_endless_columns(read):
    assert read(" " * 900_000 + "\n" + CLEAN) == EXPECTED
    assert "the limit is 1,600" in refusal(read, CLEAN.replace("note", "note" + ",a" * 100_000))
    points = "".join(f'<wpt a{number}="1"/>' for number in range(2000))
    assert "the limit is 1,600" in refusal(read, f"<gpx>{points}</gpx>", "a.gpx")


def test_other_encodings_need_the_option(read):
    content = CLEAN.replace(",c", ",Straße").encode("cp1252")
    assert "line 4 is not utf-8" in refusal(read, content)
    assert read(content, encoding="cp1252")["note"][2] == "Straße"
    assert read(CLEAN.encode("utf-16"), encoding="utf-16") == EXPECTED


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-01-31T08:00:05Z",
        "2024-01-31 09:00:05+01:00",
        "2024-01-31 08:00:05.000000000",
        "2024-01-31 08:00:05 UTC",
        "2024/01/31 08:00:05",
        "31/01/2024 08:00:05",
        "1/31/2024 8:00:05 AM",
        "1/31/24 8:00:05 am",
        "31.01.2024 08:00:05,0",
        "31 Jan 2024 08:00:05",
        "Wed Jan 31 2024 13:30:05 GMT+0530",
        "20240131080005",
        "1706688005",
        "1706688005000",
        "1.706688005e15",
    ],
)
def test_spellings_of_one_time(read, spelling):
    assert read(at(spelling))["ts"] == [START + timedelta(seconds=5)]


@settings(max_examples=60)
@given(
    st.lists(st.datetimes(datetime(1995, 1, 1), datetime(2060, 1, 1)), min_size=1, max_size=5),
    st.sampled_from(
        [
            ("%d/%m/%Y %H:%M:%S.%f", "dmy"),
            ("%m/%d/%Y %I:%M:%S.%f %p", "mdy"),
            ("%Y/%m/%d %H:%M:%S.%f", None),
            ("%Y/%m/%d %H:%M:%S.%f", "dmy"),
            ("%d %B %Y, %H:%M:%S.%f", None),
        ]
    ),
)
def test_any_time_survives_its_spelling(moments, style):
    pattern, order = style
    text = pa.chunked_array([[moment.strftime(pattern) for moment in moments]])
    assert times.parse(text, "ts", ReadOptions(date_order=order)).to_pylist() == moments


def test_ambiguous_dates_are_refused_until_settled(read):
    assert "--date-order" in refusal(read, at("03/04/2024 08:00"))
    assert read(at("03/04/2024 08:00"), date_order="dmy")["ts"][0].month == 4
    assert read(at("03/04/2024 08:00"), date_order="mdy")["ts"][0].month == 3
    assert read(at("03/04/2024 08:00", "13/04/2024 08:00"))["ts"][0].month == 4
    assert "--date-order" in refusal(read, at("24/01/05 08:00"))
    assert read(at("24/01/05 08:00"), date_order="ymd")["ts"][0].date().isoformat() == "2024-01-05"


@pytest.mark.parametrize(
    ("spellings", "cause"),
    [
        (["2024-01-31"], "no time of day"),
        (["08:00:05"], "no full date"),
        (["2024-01-31 08:00:00", "soon"], "'soon' in column 'time', data row 2"),
        (["2024-01-31 08:00:00 CST"], "several time zones"),
        (["2024-01-31 08:00:00", "2024-01-31 08:00:05Z"], "some times have a zone"),
        (["13/04/2024 08:00", "04/13/2024 08:00"], "does not fit the date order"),
        (["45322.5"], "--time-unit"),
        (["1706688005", "1706688006", "1e300"], "is no time"),
        ([""], "has no times"),
    ],
)
def test_bad_times_are_refused_with_the_cause(read, spellings, cause):
    assert cause in refusal(read, at(*spellings))


def test_spreadsheet_days_are_local_times(read):
    fixes = read(at("45322.375"), zone="Europe/Berlin", time_unit="spreadsheet")
    assert fixes["ts"] == [START]


def test_only_local_times_take_the_zone(read):
    for content in (at("2024-01-31 09:00"), at("2024-01-31 08:00Z"), at("1706688000")):
        assert read(content, zone="Europe/Berlin")["ts"] == [START]
    assert read(at("2024-01-31 08:00").replace("time", "time_utc"), zone="Europe/Berlin")["ts"] == [START]


def test_clock_changes(read):
    night = [f"2024-10-27 {clock}" for clock in ("01:50", "02:10", "02:50", "02:10", "02:50", "03:10")]
    ts = read(at(*night), zone="Europe/Berlin")["ts"]
    assert [(moment - ts[0]).seconds // 60 for moment in ts] == [0, 20, 60, 80, 120, 140]
    assert "--repeated-hour" in refusal(read, at(night[1]), zone="Europe/Berlin")
    assert read(at(night[1]), zone="Europe/Berlin", repeated_hour="later")["ts"] == [ts[3]]
    assert read(at(night[1]), zone="Europe/Berlin", repeated_hour="earlier")["ts"] == [ts[1]]
    assert "clocks skipped" in refusal(read, at("2024-03-31 02:30"), zone="Europe/Berlin")


def test_a_loggers_columns(read):
    fixes = read(
        "DATE,TIME,LATITUDE,N/S,LONGITUDE,E/W,SPEED,\n2024/01/31,08:00:00,33.5,S,70.5,W,10\n", "log.csv"
    )
    assert [fixes[name][0] for name in fixes] == ["log", START, -70.5, -33.5, 10, None]


@pytest.mark.parametrize(
    ("column", "options", "kmh"),
    [
        ("speed", {}, 10),
        ("speed_mph", {}, 16.09344),
        ("Speed (m/s)", {}, 36),
        ("SOG", {}, 18.52),
        ("speed", {"speed_unit": "knots"}, 18.52),
        ("tempo", {"speed": "TEMPO", "speed_unit": "m/s"}, 36),
        ("speed_kmh", {"speed": "tempo", "speed_unit": "m/s", "where_they_fit": True}, 10),
    ],
)
def test_speed_units(read, column, options, kmh):
    fixes = read(f"ts,lon,lat,{column}\n2024-01-31 08:00,1,2,10\n", **options)
    assert fixes["speed_kmh"] == [pytest.approx(kmh)]


def test_options_name_the_columns(read):
    content = "Wagen;Zeit;Ost;Nord;lat\n7;2024-01-31 08:00;1113194,9079;0;x\n"
    named = {"vehicle": "Wagen", "time": "zeit", "lon": "Ost", "lat": "Nord"}
    assert "--crs" in refusal(read, content, **named)
    fixes = read(content, crs="EPSG:3857", **named)
    assert (fixes["vehicle_id"], fixes["lon"], fixes["input_lat"]) == (["7"], [pytest.approx(10)], ["x"])
    assert "no column 'Tempo'" in refusal(read, content, speed="Tempo", **named)


def test_id_names_the_vehicle_only_if_it_repeats(read):
    rows = [f"2024-01-31 08:00:0{second},1,2\n" for second in range(4)]
    assert read("id,ts,lon,lat\n" + "".join(f"9,{row}" for row in rows))["vehicle_id"] == ["9"] * 4
    numbered = read("id,ts,lon,lat\n" + "".join(f"{n},{row}" for n, row in enumerate(rows)))
    assert (numbered["vehicle_id"], numbered["id"]) == (["fixes"] * 4, ["0", "1", "2", "3"])


def test_a_fleet_is_not_taken_for_one_vehicle(read):
    rows = "".join(f"{n % 2},2024-01-31 08:00:{n:02},{13 + n % 2 / 10},52\n" for n in range(40))
    assert "several vehicles" in refusal(read, "wagen,ts,lon,lat\n" + rows)


def test_a_transit_direction_is_no_heading(read):
    assert read("ts,lon,lat,direction\n2024-01-31 08:00,1,2,1\n")["heading_deg"] == [None]
    assert read("ts,lon,lat,direction\n2024-01-31 08:00,1,2,107.0\n")["heading_deg"] == [107]


@pytest.mark.parametrize("point", ["POINT (1 2)", "0101000020E6100000000000000000F03F0000000000000040"])
def test_geometry_as_text(read, point):
    fixes = read(f"ts,geom\n2024-01-31 08:00,{point}\n2024-01-31 08:01,\n")
    assert (fixes["lon"], fixes["lat"]) == ([1, None], [2, None])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "holds no fixes"),
        ("a.csv", "ts,lon,lat\n", "holds no fixes"),
        ("a.csv", "ts,lon,lat\n2024-01-31 08:00,,\n", "no position in any row"),
        ("a.csv", "lon,lat\n1,2\n", "no times; its columns are: 'lon', 'lat'"),
        ("a.csv", "ts,east,north\n2024-01-31 08:00,1,2\n", "--lon and --lat"),
        ("a.csv", "ts,lon,lat\n2024-01-31 08:00,39.9,116.4\n", "swapped"),
        ("a.csv", CLEAN.replace("13.501", "#REF!"), "'#REF!' in column 'lon', data row 3"),
        ("a.csv", CLEAN + "007,2024-01-31 08:0", "2 fields, not 6"),
        ("a.csv", CLEAN.replace(",a", ',"a'), "quote"),
        ("a.csv", 'ts,wkt\n2024-01-31 08:00,"LINESTRING (1 2, 3 4)"\n', "holds a LineString"),
        ("a.txt", "1,2008-02-02 15:36:08,116.5,39.9\n", "--columns"),
        ("a.xlsx", "PK", "--format"),
        ("a.parquet", "PAR1", "not sound Parquet"),
        ("a.gpkg", "SQLite", "GDAL cannot read"),
        ("a.gpx", "<gpx><trk>", "not well-formed"),
        ("a.zip", "PK", "cannot be unpacked"),
        ("a.nmea", "hello", "no RMC, GGA or GLL"),
    ],
)
def test_bad_files_are_refused_with_the_cause(read, name, content, cause):
    message = refusal(read, content, name)
    assert cause in message
    assert name in message


def test_gpx_keeps_extensions_and_skips_waypoints(read):
    fixes = read(
        """<gpx xmlns="http://www.topografix.com/GPX/1/1" xmlns:g="urn:garmin"><wpt lat="9" lon="9"/>
        <trk><name>Morning</name><trkseg><trkpt lat="52.25" lon="13.5"><time>2024-01-31T08:00:00Z</time>
        <extensions><g:TrackPointExtension><g:hr>82</g:hr><g:speed>10</g:speed><g:course>90</g:course>
        </g:TrackPointExtension></extensions></trkpt></trkseg></trk></gpx>""",
        "ride.gpx",
    )
    assert [fixes[name][0] for name in fixes] == ["ride", START, 13.5, 52.25, 36, 90, "82", "Morning"]


def nmea(*sentences):
    return "".join(f"${body}*{reduce(xor, body.encode()):02X}\n" for body in sentences)


def test_nmea_across_midnight_and_out_of_order(read):
    log = nmea(
        "GPGGA,235959.50,3330.000,S,07030.000,W,1,05,1.6,209.8,M,,M,,",
        "GNRMC,000000.50,A,3330.000,S,07030.600,W,10.0,90.0,010224,,,A",
        "GPRMC,000001.50,V,3330.000,S,07030.600,W,0.0,0.0,010224,,,N",
        "GNGGA,000000.50,3330.000,S,07030.600,W,1,06,1.6,209.8,M,,M,,",
    )
    corrupt = nmea("GPRMC,000002.50,A,3330.000,S,07030.600,W,0.0,0.0,010224,,,A").replace("3330", "3930")
    fixes = read(log + corrupt, "log.nmea")
    first = datetime(2024, 1, 31, 23, 59, 59, 500_000, UTC)
    assert fixes["ts"] == [first + timedelta(seconds=s) for s in range(3)]
    assert fixes["lon"] == [-70.5, -70.51, None]
    assert fixes["speed_kmh"] == [None, pytest.approx(18.52), None]
    assert fixes["satellites"] == [5, 6, None]
    assert "no date" in refusal(read, log.splitlines()[0], "undated.nmea")


def test_geojson_with_a_malformed_feature_is_refused(read):
    point = {"type": "Point", "coordinates": [1, 2]}
    feature = {"type": "Feature", "properties": {"time": "2024-01-31T09:00:00+01:00"}, "geometry": point}
    collection = {"type": "FeatureCollection", "features": [feature]}
    assert read(json.dumps(collection), "a.geojson")["ts"] == [START]
    collection["features"].append(feature | {"type": "feature"})
    assert "only 1 of its 2 features" in refusal(read, json.dumps(collection), "a.geojson")


def test_projected_layers(read, tmp_path):
    frame = gpd.GeoDataFrame({"ts": [START]}, geometry=gpd.points_from_xy([13.5], [52.25]), crs=4326).to_crs(
        32633
    )
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_parquet(tmp_path / "b.parquet", geometry_encoding="geoarrow")
    frame.to_file(tmp_path / "a.gpkg", layer="may")
    for name in ("a.parquet", "b.parquet", "a.gpkg"):
        fixes = read(None, name)
        assert (fixes["ts"], fixes["lon"], fixes["lat"]) == (
            [START],
            [pytest.approx(13.5)],
            [pytest.approx(52.25)],
        )
    frame.to_file(tmp_path / "a.gpkg", layer="june")
    assert "may, june" in refusal(read, None, "a.gpkg")
    assert read(None, "a.gpkg", layer="june")["ts"] == [START]


def test_binary_columns(read, tmp_path):
    fix = {"vehicle": [b"\xff\x01"], "ts": [START], "lon": [1.0], "lat": [2.0]}
    pyarrow.parquet.write_table(pa.table(fix), tmp_path / "a.parquet")
    assert read(None, "a.parquet")["vehicle_id"] == ["ff01"]
    pyarrow.parquet.write_table(pa.table(fix | {"ts": [b"\xff"]}), tmp_path / "a.parquet")
    assert "a.parquet cannot be read" in refusal(read, None, "a.parquet")


def test_a_folder_of_mixed_files(read, tmp_path):
    read(CLEAN, "all/may/a.csv")
    (tmp_path / "all/README.txt").write_text("Fixes of May")
    (tmp_path / "all/.a.csv").write_text("An editor's copy")
    (tmp_path / "all/empty.csv").touch()
    pyarrow.parquet.write_table(
        pa.table({"taxi": [5], "ts": [START], "lon": [1.0], "lat": [2.0], "fare": [9]}),
        tmp_path / "all/z.parquet",
    )
    fixes = read(None, "all", zone="Europe/Berlin")
    assert fixes["vehicle_id"] == ["007", "007", "007", "5"]
    assert (fixes["ts"][0], fixes["ts"][3]) == (START - timedelta(hours=1), START)
    assert fixes["fare"] == [None, None, None, 9]


def test_t_drive_is_in_beijing_time(read, tmp_path):
    line = "1,2024-01-31 16:00:00,116.5,39.9\r\n"
    with zipfile.ZipFile(tmp_path / "taxis.zip", "w") as archive:
        archive.writestr("01/1.txt", line)
        archive.writestr("01/2.txt", "")
    fixes = read(None, "taxis.zip", format="t-drive")
    assert [fixes[name] for name in fixes] == [["1"], [START], [116.5], [39.9], [None], [None]]
    for spelling in (line, line.replace(",", ";").replace(".", ","), line.replace("\r", ",\r")):
        assert read(spelling, zone="Asia/Shanghai", columns="taxi,time,lon,lat") == fixes


def test_geolife_is_in_utc_and_names_the_person(read, tmp_path):
    preamble = (
        "Geolife trajectory\r\nWGS 84\r\nAltitude is in Feet\r\nReserved 3\r\n0,2,255,Track,0,0,2,8\r\n0\r\n"
    )
    read(preamble + "40.5,116.5,0,137,45322.33,2024-01-31,08:00:00\r\n", "Data/010/Trajectory/1.plt")
    (tmp_path / "Data/010/labels.txt").write_text("Start Time\tEnd Time\tTransportation Mode\n")
    fixes = read(None, "Data", zone="Asia/Shanghai")
    assert [fixes[name][0] for name in fixes] == ["010", START, 116.5, 40.5, None, None, "137"]


def table(**others):
    floats = {
        name: pa.array(EXPECTED[name], pa.float64()) for name in ("lon", "lat", "speed_kmh", "heading_deg")
    }
    return pa.table(EXPECTED | floats | {"trip_id": [1, 1, 1]} | others)


@pytest.mark.parametrize("extension", write.FIX_EXTENSIONS)
def test_what_is_written_reads_back(read, tmp_path, extension):
    ts = [moment + timedelta(milliseconds=250) for moment in EXPECTED["ts"]]
    awkward = {"fid": [1, 1, 1], "Geometry": ["x"] * 3, "tags": [["a"], [], None], "<b & c>": ["<&>"] * 3}
    write.write_fixes(table(ts=ts, **awkward), tmp_path / f"out{extension}")
    fixes = read(None, f"out{extension}")
    rows = [0, 2] if extension == ".gpx" else [0, 1, 2]
    for name, values in (EXPECTED | {"ts": ts}).items():
        assert fixes[name] == [values[row] for row in rows]
    assert ["<&>"] * len(rows) in fixes.values()
    assert [path.name for path in tmp_path.iterdir()] == [f"out{extension}"]


@pytest.mark.parametrize(("name", "reader"), [("a.parquet", gpd.read_parquet), ("a.gpkg", gpd.read_file)])
def test_geometry_goes_back_in_its_crs_and_numbers_are_numbers(tmp_path, name, reader):
    write.write_fixes(table(alt=["1.5", "2", None], code=["01", "2", "3"]), tmp_path / name, "EPSG:32633")
    frame = reader(tmp_path / name)
    assert frame.crs.to_epsg() == 32633
    assert frame.to_crs(4326).geometry.x[0] == pytest.approx(13.5)
    assert (frame.alt[0], frame.code[0]) == (1.5, "01")


def test_a_geopackage_is_replaced_and_not_added_to(tmp_path):
    for _ in range(2):
        write.write_fixes(table(), tmp_path / "a.gpkg")
    with closing(sqlite3.connect(tmp_path / "a.gpkg")) as package:
        assert package.execute("SELECT count(*) FROM a").fetchone() == (3,)


def test_formulas_stay_text(tmp_path):
    hostile = {"vehicle_id": ["=1+1", "@SUM(A1)", "\t-2+3"], "=name": ["-1.5", "+49", "a=b"]}
    write.write_fixes(table(**hostile), tmp_path / "a.csv")
    frame = pd.read_csv(tmp_path / "a.csv", dtype=str)
    assert list(frame.vehicle_id) == ["'=1+1", "'@SUM(A1)", "'\t-2+3"]
    assert list(frame["'=name"]) == hostile["=name"]


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(*arguments):
        raise OSError("No space left on device")

    (tmp_path / "a.csv").write_text("old")
    monkeypatch.setattr("pyarrow.csv.write_csv", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        write.write_fixes(table(), tmp_path / "a.csv")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.csv", "old")]


@pytest.mark.parametrize(("name", "cause"), [("a.xlsx", "cannot tell"), ("missing/a.csv", "cannot write")])
def test_a_bad_target_is_refused_beforehand(tmp_path, name, cause):
    with pytest.raises(RetraceError, match=cause):
        write.check_target(tmp_path / name, write.FIX_EXTENSIONS)
