"""A progress bar on a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_LINE_EVERY_S = 30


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
