"""`pg-retrace demo`, as a newcomer meets it."""

import re
import shlex

import psycopg

from pg_retrace.cli.demo import TRY_NEXT
from test_cluster import run


def test_demo_beats_straight_lines_and_its_next_steps_work(tmp_path):
    try:
        demo = run("demo", tmp_path)
        assert demo.returncode == 0, demo.stderr
        assert "SIMULATED" in demo.stdout
        errors = re.findall(r"([\d.]+) m +([\d.]+) m", demo.stdout)
        assert len(errors) == 3
        assert all(float(restored) < 0.8 * float(straight) for straight, restored in errors), errors
        assert demo.stdout.rstrip().endswith((tmp_path / "report.html").as_uri())
        assert "simulated town" in (tmp_path / "report.html").read_text()

        _, dsn = shlex.split(re.search(r"psql .*", demo.stdout)[0])
        with psycopg.connect(dsn) as connection:
            for query in TRY_NEXT.split("\n\n"):
                assert len(connection.execute(query).fetchall()) >= 15
    finally:
        run("db", "stop", tmp_path / "cluster")
