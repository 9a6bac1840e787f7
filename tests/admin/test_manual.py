"""The manual says what the product does: its reference is current, and its examples run."""

import re

import examples
import pytest
import sql_reference


def test_every_public_object_has_a_comment(db):
    objects = sql_reference.public_objects(db)
    assert {"restore", "refresh", "roads", "tdc", "matched_road"} <= {one.name for one in objects}
    assert [one.name for one in objects if not one.comment] == []


def test_the_reference_is_current(db):
    assert sql_reference.PAGE.read_text() == sql_reference.render(sql_reference.public_objects(db)), (
        "run: make docs"
    )


@pytest.fixture(scope="module")
def demo_cluster(cluster):
    examples.create_demo(cluster)
    yield cluster
    cluster.drop_database(examples.demo.DATABASE)


def outline(output):
    """Each table's columns, and whether it has rows. The values vary with the processor."""
    tables = re.findall(r"^(.*)\n[-+]+\n(.?)", output, re.MULTILINE)
    return [(heading.replace("|", " ").split(), bool(row)) for heading, row in tables]


@pytest.mark.parametrize("page", examples.pages(), ids=lambda page: page.name)
def test_the_examples_run_and_give_the_tables_shown(page, demo_cluster):
    for result in examples.run(page, demo_cluster):
        assert outline(result.actual) == outline(result.shown), "run: make docs"


@pytest.mark.parametrize(
    ("block", "error"),
    [
        ("```sql\nSELECT 1;\nSELECT retrace.missing();\n```\n", examples.ExampleError),
        ("```python\nimport pg_retrace.missing\n```\n", ImportError),
    ],
)
def test_a_broken_example_fails_unless_it_is_marked(block, error, demo_cluster, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(block)
    with pytest.raises(error):
        examples.run(page, demo_cluster)
    page.write_text("<!-- not run: it is broken -->\n" + block)
    assert examples.examples(page) == []


def test_links_lead_somewhere():
    pages = [*examples.ROOT.glob("*.md"), *examples.ROOT.glob("docs/*.md")]
    links = [
        (page, target) for page in pages for target in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())
    ]
    assert links
    assert [f"{page.name}: {target}" for page, target in links if not (page.parent / target).exists()] == []
