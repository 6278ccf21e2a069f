"""Timing, and the rows that the benchmarks print."""

import statistics
import time
from collections.abc import Callable, Sequence


def median_seconds(calls: Sequence[Callable[[], object]], *, rounds: int) -> list[float]:
    """The calls take turns, so that a drift in the machine's speed falls on all alike. Warm them up first."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, taken in zip(calls, times, strict=True):
            taken.append(seconds(call))
    return list(map(statistics.median, times))


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def row(path: str, baseline: float, ours: float, unit: str, note: str = "") -> None:
    """Less is better in every unit, so a ratio over 1 is in raydent's favour."""
    print(
        f"{path:44}baseline {baseline:8.4g} {unit:3}  ours {ours:8.4g} {unit:3} {baseline / ours:6.2f}x  {note}",
        flush=True,
    )


def require(agree: bool, what: str) -> None:
    if not agree:
        raise SystemExit(f"The baseline and raydent disagree on {what}")
