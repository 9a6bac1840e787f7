"""The scripts of ALTER EXTENSION retrace UPDATE. migrations/README.md says how to write one."""

import re
from pathlib import Path

# In sql/, statements start in the first column, and nothing inside one does with these words.
STATEMENT_START = re.compile(
    r"^(?=(?:CREATE|ALTER|COMMENT|DO|GRANT|INSERT|REVOKE) |SELECT pg_extension_)", re.M
)
REPLACEABLE = re.compile(r"CREATE (?=(?:FUNCTION|PROCEDURE|AGGREGATE|VIEW|TRIGGER) )")
REPEATABLE = ("COMMENT ", "DO ", "GRANT ", "REVOKE ")
DROP_CACHES = "UPDATE retrace._state SET roads_token = DEFAULT, learned_token = DEFAULT;\n"


def upgrade_scripts(migrations: Path, script: str, version: str) -> dict[str, str]:
    """By file name. The steps that end at `version` also reload all of `script` that holds no data."""
    reload = "".join(map(_again, STATEMENT_START.split(script))) + DROP_CACHES
    return {
        path.name: path.read_text() + (reload if path.stem.endswith(f"--{version}") else "")
        for path in migrations.glob("retrace--*.sql")
    }


def _again(statement: str) -> str:
    if REPLACEABLE.match(statement):
        return statement.replace("CREATE", "CREATE OR REPLACE", 1)
    return statement if statement.startswith(REPEATABLE) else ""
