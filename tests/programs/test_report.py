"""`pg-retrace report`, as a reader meets it in headless Chromium."""

import base64
import gzip
import json
import re
import shutil
from datetime import timedelta

import numpy as np
import psycopg
import pytest
from playwright.sync_api import expect, sync_playwright

from builders import START, Streets, drive, to_degrees
from learning import refresh
from pg_retrace.cli import main
from pg_retrace.errors import LimitError
from pg_retrace.report import network, write_report

MARKUP = '</script><img src=x id="planted"> $data & 北京'
EAST = [(0, 0), (1000, 0)]
MIDDLE = (500, 0)  # of the one road of the street that is named MARKUP

# The colour on the speed map's canvas tiles, at a pixel of the window.
PIXEL = """([x, y]) => {
    const colours = [...document.querySelectorAll('#speed-map canvas')].map((tile) => {
        const box = tile.getBoundingClientRect(), scale = tile.width / box.width;
        return tile.getContext('2d').getImageData((x - box.left) * scale, (y - box.top) * scale, 1, 1).data;
    });
    return `rgb(${colours.findLast((colour) => colour[3])?.slice(0, 3).join(', ')})`;
}"""


@pytest.fixture(scope="module")
def db(new_database):
    """Eastbound at 12 km/h on Monday at 10:00 local, and at 47 km/h at 14:00 and on Sunday."""
    with new_database() as dsn, psycopg.connect(dsn, autocommit=True) as db:
        streets = Streets()
        streets.way(EAST, name=MARKUP)
        streets.way([(0, 0), (0, 300), (1000, 300), (1000, 0)])
        streets.load(db, "Europe/Berlin")
        slow = drive(EAST, 12, noise=0)
        slow.y[10] += 3000
        slow.x[20:30] = np.nan
        slow.insert(db, MARKUP)
        for later in (timedelta(hours=4), timedelta(days=6)):
            drive(EAST, 47, every=30, noise=0, start=START + later).insert(db, "sparse")
        db.execute('ALTER TABLE fixes RENAME TO "<b id=planted>%s"')
        db.execute("""SELECT retrace.add_source('"<b id=planted>%s"')""")
        refresh(db)
        yield db


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def view(browser, path):
    """Opens the report. The page must ask for nothing else, and log no error."""
    page = browser.new_page(viewport={"width": 1400, "height": 900}, offline=True)
    trouble = []
    page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
    page.on("pageerror", lambda error: trouble.append(error.stack))
    page.on("console", lambda message: message.type != "error" or trouble.append(message.text))

    def opened():
        page.goto(path.as_uri())
        page.evaluate("ready.then(() => null)")
        return page

    yield opened
    page.close()
    assert trouble == []


def report(db, path, *options):
    with pytest.raises(SystemExit) as exited:
        main(["report", "--dsn", db.info.dsn, "-o", str(path), *options])
    return exited.value.code


def figures(page, where):
    return dict(
        zip(*(page.locator(f"#{where} {tag}").all_inner_texts() for tag in ("dt", "dd")), strict=True)
    )


def eastbound_lane(page):
    """A pixel of the window on the eastbound side of the street."""
    lon, lat = to_degrees(*map(np.float64, MIDDLE))
    x, y = page.evaluate(
        "(place) => ready.then(({map}) => Object.values(map.latLngToContainerPoint(place)))", [lat, lon]
    )
    box = page.locator("#speed-map").bounding_box()
    return box["x"] + x, box["y"] + y + 4


def legend_entry(page, pixel):
    """What the legend says of the colour that is drawn there."""
    colour = page.evaluate(PIXEL, list(pixel))
    return page.locator("#speed-legend span:has(i)").evaluate_all(
        "(all, colour) => all.find((one) => one.firstChild.style.backgroundColor === colour)?.textContent",
        colour,
    )


def test_the_controls_colour_the_map(db, path, view):
    assert report(db, path) == 0
    page = view()
    lane = eastbound_lane(page)
    expect(page.locator("#time-label")).to_have_text("10:00–11:00")  # it opens on the worst hour
    assert legend_entry(page, lane) == "< 15"
    assert figures(page, "subject-figures")["Weekdays, 10:00–11:00"] == "12.0 km/h"

    page.locator("#time").fill("14")
    expect(page.locator("#time-label")).to_have_text("14:00–15:00")
    assert legend_entry(page, lane) == "≥ 35"

    page.get_by_role("button", name="Sun").click()
    expect(page.locator("#subject-figures dd").first).to_have_text("no data")
    assert legend_entry(page, lane) == "no data"
    expect(page.get_by_role("button", name="Tue")).to_be_disabled()

    page.get_by_role("button", name="Mon").click()
    page.get_by_label("All day").check()
    page.get_by_role("button", name="Coverage").click()
    expect(page.locator("#speed-legend")).to_contain_text("passages")
    assert legend_entry(page, lane) == "2–5"
    [(kmh,)] = db.execute("SELECT 3.6 * sum(metres) / sum(seconds) FROM retrace.road_speeds WHERE day = 1")
    assert figures(page, "subject-figures")["Mon, all day"] == f"{kmh:.1f} km/h"


def test_a_road_shows_its_day_and_names_stay_text(db, path, view):
    report(db, path, "--title", MARKUP, "--trips", "3")
    page = view()
    page.mouse.move(*eastbound_lane(page))
    expect(page.locator(".leaflet-tooltip")).to_have_text(f"{MARKUP}, eastbound\n12 km/h, 1 passage")
    page.mouse.click(*eastbound_lane(page))
    expect(page.locator("#subject")).to_have_text(f"{MARKUP}, eastbound")
    readings = [text for text in page.locator("#profile title").all_text_contents() if "no data" not in text]
    assert readings == ["10:00–11:00: 12.0 km/h, 1 passage", "14:00–15:00: 47.0 km/h, 1 passage"]
    page.locator("#ranking button").click()
    expect(page.locator("#subject")).to_have_text(MARKUP)
    assert page.title() == page.locator("h1").inner_text() == MARKUP
    assert f"Vehicle {MARKUP}, 2024-05-06 10:00–10:05" in page.locator("#trip option").all_inner_texts()
    assert page.locator("#planted").count() == 0


def test_trips_and_quality_account_for_the_fixes(db, path, view):
    report(db, path, "--trips", "3")
    page = view()
    page.locator("#trip").select_option(label=f"Vehicle {MARKUP}, 2024-05-06 10:00–10:05")
    trip = figures(page, "trip-figures")
    assert [trip[name] for name in ("Kept", "Replaced", "Filled in", "Longest gap")] == [
        "50",
        "1",
        "10",
        "55 s",
    ]
    page.locator("#trip").select_option(label="Vehicle sparse, 2024-05-06 14:00–14:01")
    assert [figures(page, "trip-figures")[name] for name in ("Kept", "Filled in")] == ["3", "4"]
    shown = {
        row.split("\t")[1]: int(row.split("\t")[3]) for row in page.locator("#verdicts tr").all_inner_texts()
    }
    assert shown == dict(db.execute("SELECT reason, fixes FROM retrace.quality"))
    assert [figures(page, "totals")[name] for name in ("Fixes", "Vehicles", "Trips")] == ["67", "2", "3"]


def test_trips_can_come_from_a_query_in_any_srid(db, path, view):
    query = """SELECT 'mine' AS vehicle_id, ts, ST_Transform(geom, 3857) AS geom
               FROM "<b id=planted>%s" WHERE vehicle_id = 'sparse'"""
    report(db, path, "--fixes", query, "--trips", "1")
    assert view().locator("#trip option").all_inner_texts() == ["Vehicle mine, 2024-05-06 14:00–14:01"]


def contents(path):
    """The data in the file, whether the page shows it or not."""
    packed = re.search(r'type="application/gzip">(.*?)<', path.read_text())[1]
    return json.loads(gzip.decompress(base64.b64decode(packed)))


def test_trips_are_in_the_file_only_if_asked_for(db, path):
    def traces():
        data = json.dumps(contents(path))
        patterns = {"vehicle": "sparse", "place": r"\b52\.0\d", "clock": r"\d\d:\d\d", "epoch": r"\b171\d{7}"}
        return {name for name, pattern in patterns.items() if re.search(pattern, data)}

    assert report(db, path) == 0
    assert (contents(path)["trips"], traces(), "sparse" in path.read_text()) == ([], set(), False)
    write_report(db, path)
    assert (contents(path)["trips"], traces()) == ([], set())
    for options in (["--trips", "3"], ["--fixes", 'TABLE "<b id=planted>%s"']):
        report(db, path, *options)
        assert traces() == {"vehicle", "place", "clock", "epoch"}


@pytest.mark.parametrize(("role", "trip_count"), [("retrace_reader", 12), ("postgres", 0)])
def test_single_vehicles_can_be_left_out(db, path, view, role, trip_count):
    with psycopg.connect(
        db.info.dsn, autocommit=True, options=f"-c role={role} -c search_path="
    ) as connection:
        write_report(connection, path, trip_count=trip_count)
    page = view()
    expect(page.locator("#speeds")).to_be_visible()
    expect(page.locator("#trips")).to_be_hidden()
    assert ("Vehicles" in figures(page, "totals")) == (role == "postgres")


def test_a_trip_is_shown_past_midnight(dsn, path):
    with psycopg.connect(dsn, autocommit=True) as db:
        drive(EAST, every=10, start=START + timedelta(hours=16, seconds=-45)).insert(db)
        db.execute("SELECT retrace.add_source('fixes')")
        refresh(db)
        report(db, path, "--trips", "1")
    [trip] = contents(path)["trips"]
    assert len(trip["fixes"]) == 10


def test_without_roads_there_are_trips_and_quality(dsn, path, view, capsys):
    with psycopg.connect(dsn, autocommit=True) as db:
        assert report(db, path) == 1
        assert "nothing to report" in capsys.readouterr().err
        assert not path.exists()
        drive(EAST, every=30).insert(db)
        db.execute("SELECT retrace.add_source('fixes')")
        refresh(db)
        report(db, path, "--trips", "1")
    page = view()
    expect(page.locator("#speeds")).to_be_hidden()
    assert figures(page, "trip-figures")["Kept"] == "4"
    expect(page.locator("#verdicts")).to_contain_text("no_roads")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--bbox", "52", "10", "53", "11"], "no roads in that box"),
        (["--fixes", "SELECT 1 AS vehicle_id"], "ts"),
        (["-o", "report.pdf"], "End it in: .html"),
    ],
)
def test_a_failure_leaves_the_old_file(db, path, capsys, options, message):
    path.write_text("old")
    assert report(db, path, *options) == 1
    assert message in capsys.readouterr().err
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_a_box_brings_a_large_map_under_the_limit(db, path, view, monkeypatch):
    monkeypatch.setattr(network, "MOST_ROADS", 3)
    with pytest.raises(LimitError):
        write_report(db, path)
    write_report(db, path, bbox=(9.9, 52.001, 10.1, 52.1))
    assert figures(view(), "totals")["Covered, of 3 km"] == "0.0 %"
