"""Show progress: live on a terminal, and as a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from raydent.plain_text import for_terminal

if TYPE_CHECKING:
    from raydent.search.ledger import Ledger, Trial

_LINE_EVERY_S = 30
_TRIALS_SHOWN = 20


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int, str], None]]:
    """Show a progress bar on standard error. Yields a function that takes the count so far and a plain note."""
    console = Console(stderr=True)
    columns = (
        TextColumn(title),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}", markup=False),
    )
    live = _is_live(console)
    last_line_s = time.monotonic()

    with Progress(*columns, console=console, transient=True, disable=not live, refresh_per_second=2) as bar:
        task = bar.add_task("", total=total)

        def show(done: int, note: str) -> None:
            nonlocal last_line_s
            note = for_terminal(note)
            bar.update(task, completed=done, description=note)
            if not live and time.monotonic() - last_line_s > _LINE_EVERY_S:
                last_line_s = time.monotonic()
                console.out(f"{title} {done:,}/{total:,} {note}")

        yield show


@contextmanager
def trial_table(ledger: "Ledger") -> Iterator[Callable[[], None]]:
    """Show a search's latest trials on standard error. Yields a function to call whenever a trial changes."""
    console = Console(stderr=True)
    logged = {trial.number for trial in ledger if trial.status != "running"}

    def log_ended_trials() -> None:
        for trial in ledger:
            if trial.status != "running" and trial.number not in logged:
                logged.add(trial.number)
                line = "Trial {} ({}, seed {}) {} at epoch {}: {}".format(*_cells(trial))
                console.out(line, for_terminal(trial.message))

    def draw_table() -> None:
        table = Table("Trial", "Setting", "Seed", "Status", "Epoch", "Objective", box=None)
        for trial in list(ledger)[-_TRIALS_SHOWN:]:
            table.add_row(*map(Text, _cells(trial)))
        live.update(table, refresh=True)

    with Live(console=console, transient=True, auto_refresh=False) as live:
        yield draw_table if _is_live(console) else log_ended_trials


def _is_live(console: Console) -> bool:
    return console.is_terminal or console.is_jupyter


def _cells(trial: "Trial") -> list[str]:
    from raydent.search.space import label  # here, since it imports Optuna

    value = "" if trial.value is None else f"{trial.value:.4g}"
    last_epoch = max(trial.curve, default="")
    cells = (trial.number, label(trial.point), trial.seed, trial.status, last_epoch, value)
    return [for_terminal(str(cell)) for cell in cells]
