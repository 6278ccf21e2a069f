"""Progress: live on a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from raydent.search.ledger import Ledger

_LINE_EVERY_S = 30
_TRIALS_SHOWN = 20


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int, str], None]]:
    """Yields a function that takes the count so far and a short note."""
    console = Console(stderr=True)
    columns = (
        TextColumn(title),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}"),
    )
    live = console.is_terminal or console.is_jupyter
    last_line = time.monotonic()

    with Progress(*columns, console=console, transient=True, disable=not live, refresh_per_second=2) as bar:
        task = bar.add_task("", total=total)

        def show(done: int, note: str) -> None:
            nonlocal last_line
            bar.update(task, completed=done, description=note)
            if not live and time.monotonic() - last_line > _LINE_EVERY_S:
                last_line = time.monotonic()
                console.print(f"{title} {done:,}/{total:,} {note}", soft_wrap=True)

        yield show


@contextmanager
def trial_table(ledger: "Ledger") -> Iterator[Callable[[], None]]:
    """Yields a function to call whenever a trial changes."""
    from raydent.search.space import label

    console = Console(stderr=True)
    logged = {trial.number for trial in ledger if trial.status != "running"}

    def show() -> None:
        table = Table("Trial", "Setting", "Seed", "Status", "Epoch", "Objective", box=None)
        for trial in list(ledger)[-_TRIALS_SHOWN:]:
            value = "" if trial.value is None else f"{trial.value:.4g}"
            cells = (
                trial.number,
                label(trial.point),
                trial.seed,
                trial.status,
                max(trial.curve, default=""),
                value,
            )
            table.add_row(*(Text(str(cell)) for cell in cells))
            if not (
                console.is_terminal
                or console.is_jupyter
                or trial.status == "running"
                or trial.number in logged
            ):
                logged.add(trial.number)
                console.out("Trial {} ({}, seed {}) {} at epoch {}: {}".format(*cells), trial.message)
        live.update(table, refresh=True)

    with Live(console=console, transient=True, auto_refresh=False) as live:
        yield show
