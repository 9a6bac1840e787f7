"""Training, registering and choosing TGAIN's models."""

import subprocess

import numpy as np
import psycopg
import pytest

from builders import drive
from pg_retrace import tgain
from pg_retrace.cli import main
from pg_retrace.cli.train import train
from pg_retrace.core.arrays import take
from pg_retrace.simulate.fleet import drive_day
from pg_retrace.simulate.load import load_drive
from pg_retrace.simulate.town import Town
from pg_retrace.tgain import model, network, synthetic, training, validation

REGISTER = "SELECT retrace.tgain_register(%s, %s, %s)"
SHIPPED = tgain.SHIPPED_SCRIPT.read_bytes(), tgain.SHIPPED_WEIGHTS.read_bytes()


@pytest.fixture(scope="module")
def zeroed():
    generator = network.Generator()
    return model.to_script(generator), model.to_weights(generator)


@pytest.fixture
def few_pieces(monkeypatch):
    monkeypatch.setattr(training, "TEST_PIECES", 60)
    monkeypatch.setattr(training, "REHEARSAL_TRIPS", 30)


def imputed(db, name="default"):
    trace = drive([(0, 0), (300, 0), (300, 300)])
    trace.x[5] = np.nan
    query = "SELECT geom FROM retrace.tgain_impute(%s::timestamptz[], %s::text[]::geometry[], model => %s)"
    return db.execute(query, [*trace.arrays()[:2], name]).fetchall()[5]


def default(db):
    [(name,)] = db.execute("SELECT name FROM retrace.tgain_models WHERE is_default")
    return name


def run(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(list(arguments))
    return ended.value.code


def test_a_model_is_registered_chosen_and_dropped(db, zeroed):
    shipped = imputed(db)
    db.execute(REGISTER, ["it's mine", *zeroed])
    assert (default(db), imputed(db)) == ("shipped", shipped)
    db.execute("SELECT retrace.tgain_use('it''s mine')")
    assert default(db) == "it's mine"
    assert imputed(db) == imputed(db, "it's mine") != imputed(db, "shipped") == shipped
    db.execute("SELECT retrace.tgain_drop('it''s mine')")
    assert (default(db), imputed(db)) == ("shipped", shipped)
    with pytest.raises(psycopg.errors.UndefinedObject, match="no TGAIN model named") as raised:
        imputed(db, "it's mine")
    assert "tgain_models" in raised.value.diag.message_hint
    db.execute(REGISTER, ["it's mine", *SHIPPED])
    assert imputed(db, "it's mine") == shipped


def test_bad_files_and_names_are_refused(db, zeroed):
    db.execute(REGISTER, ["taken", *zeroed])
    for arguments, message in [
        (["a", b"junk", zeroed[1]], "cannot load the model's TorchScript"),
        (["a", None, zeroed[1]], "cannot load the model's TorchScript"),
        (["a", zeroed[0], b"junk"], "weights are not those of a TGAIN generator"),
        (["a", zeroed[0], zeroed[0]], "weights are not those of a TGAIN generator"),
        (["a", zeroed[0], SHIPPED[1]], "give different answers"),
        (["default", *zeroed], "cannot be named 'default'"),
        (["taken", *zeroed], "already a TGAIN model named 'taken'"),
    ]:
        with pytest.raises(psycopg.Error, match=message) as raised:
            db.execute(REGISTER, arguments)
        assert "Traceback" not in str(raised.value)
    with pytest.raises(psycopg.errors.ReservedName):
        db.execute("SELECT retrace.tgain_drop('shipped')")
    assert db.execute("SELECT name FROM retrace.tgain_models").fetchall() == [("shipped",), ("taken",)]


def test_only_a_superuser_stores_a_model(db, zeroed):
    db.execute(REGISTER, ["mine", *zeroed])
    db.execute("SET ROLE retrace_admin")
    for statement in [
        "SELECT retrace.tgain_register('other', %s, %s)",
        "SELECT retrace._tgain_check(%s, %s)",
        "INSERT INTO retrace._tgain_models (name, script, weights) VALUES ('other', %s, %s)",
        "UPDATE retrace._tgain_models SET script = %s, weights = %s",
    ]:
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="only a superuser"):
            db.execute(statement, zeroed)
    db.execute("SELECT retrace.tgain_use('mine')")
    db.execute("SET ROLE retrace_reader")
    assert default(db) == "mine"
    assert imputed(db) != imputed(db, "shipped")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        db.execute("SELECT retrace.tgain_use('shipped')")


def test_models_survive_dump_and_restore(db, dsn, cluster, zeroed):
    db.execute(REGISTER, ["mine", *zeroed])
    db.execute("SELECT retrace.tgain_use('mine')")
    db.execute("CREATE DATABASE tgain_restored TEMPLATE template0")
    programs, restored = cluster.installation.bindir, cluster.dsn("tgain_restored")
    dump = subprocess.check_output([programs / "pg_dump", "--format=custom", "--compress=0", dsn])
    subprocess.run([programs / "pg_restore", "--exit-on-error", "--dbname", restored], input=dump, check=True)
    with psycopg.connect(restored) as copy:
        assert default(copy) == "mine"
        assert imputed(copy) == imputed(db) != imputed(copy, "shipped")


@pytest.mark.usefixtures("few_pieces")
def test_train_promotes_only_a_better_model_and_repeats_with_its_seed(db, dsn, capsys):
    load_drive(db, "fixes", drive_day(Town(6), 12))
    db.execute("UPDATE fixes SET geom = NULL WHERE extract(epoch FROM ts)::bigint % 7 = 0")
    db.execute("SELECT retrace.add_source('fixes')")
    assert run("train", "--dsn", dsn, "--name", "first", "--steps", "50") == 0
    assert "The default is now first." in capsys.readouterr().out
    query = "SELECT error_m, smoother_error_m, within_radius FROM retrace.tgain_models WHERE is_default"
    [(error, smoother_error, within)] = db.execute(query)
    assert error < smoother_error
    assert within == pytest.approx(0.9, abs=0.05)

    again = train(dsn, "again", steps=50)
    assert (again.rival, again.promoted, default(db)) == ("first", False, "first")
    assert db.execute("SELECT count(*), count(DISTINCT digest) FROM retrace._tgain_models").fetchone() == (
        2,
        1,
    )


def test_train_says_when_there_is_too_little(db, dsn, capsys):
    assert run("train", "--dsn", dsn) == 1
    assert "there are no trips to train on" in capsys.readouterr().err
    drive([(0, 0), (2000, 0)]).insert(db)
    db.execute("SELECT retrace.add_source('fixes')")
    with pytest.raises(tgain.TooFewFixesError, match="too few fixes"):
        train(dsn)


@pytest.mark.usefixtures("few_pieces")
def test_training_stops_early_and_keeps_the_best(monkeypatch):
    monkeypatch.setattr(training, "FEWEST_STEPS_BETWEEN_CHECKS", 2)
    start, tracks = model.from_weights(SHIPPED[1]), synthetic.tracks(60, np.random.default_rng(5))
    trained = training.train(start, tracks, training.Recipe(steps=40, rate=3))  # a rate that ruins it
    assert trained.steps == 2 * training.PATIENCE
    assert trained.generator.widen.weight.equal(start.widen.weight)


def test_a_trip_stays_held_out_as_the_history_grows():
    tracks = synthetic.tracks(200, np.random.default_rng(0))
    earlier = take(tracks, tracks.track % 3 == 0)
    (learned, _), (_, held_out) = validation.split(earlier), validation.split(tracks)
    assert 0.05 < len(held_out.t) / len(tracks.t) < 0.2
    assert not np.isin(held_out.t, learned.t).any()


def test_a_few_trips_always_leave_some_held_out():
    tracks = synthetic.tracks(8, np.random.default_rng(0))
    for shift in range(30):
        learned, held_out = validation.split(tracks._replace(t=tracks.t + shift))
        assert min(len(learned.t), len(held_out.t)) >= validation.FEWEST_POSITIONS
