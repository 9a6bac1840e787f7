"""pg-retrace refresh: learns from whatever is new, on several connections."""

import os
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Annotated

import typer
from rich.progress import Progress

from pg_retrace.cli.common import Dsn, connect, console

MOST_DEFAULT_JOBS = 4  # The server may be another machine, with other work to do.
DEFAULT_JOBS = min(os.cpu_count() or 1, MOST_DEFAULT_JOBS)

Jobs = Annotated[
    int | None,
    typer.Option(
        min=1, help=f"How many connections work at once. Default: one a core, up to {MOST_DEFAULT_JOBS}."
    ),
]


def refresh(dsn: str, jobs: int | None = None) -> None:
    """What `CALL retrace.refresh()` does, shared among `jobs` connections and with a progress bar."""
    jobs = jobs or DEFAULT_JOBS
    with ExitStack() as stack:
        watcher, *workers = (stack.enter_context(connect(dsn)) for _ in range(jobs + 1))
        progress = stack.enter_context(
            Progress(console=console, transient=True, disable=not console.is_terminal)
        )
        task = progress.add_task("Looking for changes", total=None)
        watcher.execute("CALL retrace._take_steps('survey', until => 'work')")

        def backlog() -> int:
            [(fixes,)] = watcher.execute("SELECT backlog_fixes FROM retrace.status")
            return int(fixes)

        total = backlog()
        pool = stack.enter_context(ThreadPoolExecutor(jobs))
        try:
            calls = [pool.submit(worker.execute, "CALL retrace._take_steps('work')") for worker in workers]
            while wait(calls, timeout=0.5).not_done:
                left = backlog()
                stage = "Learning" if left else "Summing up"
                progress.update(task, description=stage, total=total * 1.1, completed=max(total - left, 0))
        except BaseException:
            for worker in workers:
                worker.cancel_safe()
            raise
        for call in calls:
            call.result()


def command(dsn: Dsn, jobs: Jobs = None) -> None:
    """Learn from whatever is new in the sources. Prints nothing under cron unless something is wrong."""
    refresh(dsn, jobs)
    if console.is_terminal:
        with connect(dsn) as connection:
            for source, reason, fixes, share in connection.execute(
                "SELECT source, reason, fixes, share FROM retrace.quality ORDER BY source, fixes DESC"
            ):
                console.print(f"{source}: {fixes:>13,} fixes {share:6.1%}  {reason}")
