"""Write what people read of a search: `trials.csv`, and a page with plots."""

import io

import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from raydent.archive import storage, tables
from raydent.review.report import pages
from raydent.search.ledger import Trial
from raydent.search.space import as_param, shown
from raydent.search.verdict import Verdict

_PLOTTED = 30
_COLOURS = {"done": pages.BLUE, "pruned": pages.GREY, "failed": pages.RED, "running": pages.GREY}


def write_trials(url: str, trials: list[Trial], objective: str) -> None:
    """Write a CSV file with one row for each trial."""
    empty_metrics = dict.fromkeys(name for trial in trials for name in trial.metrics)
    rows = [
        {
            "trial": trial.number,
            **{key: as_param(value) for key, value in trial.point.items()},
            "seed": trial.seed,
            "status": trial.status,
            "metric": trial.value,
            **empty_metrics,  # so that every row has every column
            **trial.metrics,
            objective: trial.value,
            "last_epoch": max(trial.curve, default=None),
            "seconds": round(trial.seconds, 1),
            "message": trial.message,
        }
        for trial in trials
    ]
    tables.write_csv(url, pa.Table.from_pylist(rows))


def write_report(url: str, trials: list[Trial], verdict: Verdict, objective: str) -> None:
    """Write one self-contained HTML page: the verdict, the ranking and the learning curves."""
    height_inches = max(3.5, 1 + 0.25 * len(verdict.standings[:_PLOTTED]))
    figure = Figure(figsize=(11, height_inches), layout="constrained")
    ranking, curves = figure.subplots(1, 2)
    _plot_ranking(ranking, verdict)
    for trial in trials:
        colour = _COLOURS[trial.status]
        curves.plot(list(trial.curve), list(trial.curve.values()), ".-", color=colour, lw=1, alpha=0.7)
    ranking.set(xlabel=objective, title="Each seed of each finished setting")
    curves.set(xlabel="Epoch", ylabel=objective, title="Learning curves; pruned trials in grey")
    for axes in (ranking, curves):
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    page = pages.render(
        "search.html.jinja",
        trials=trials,
        verdict=verdict,
        objective=objective,
        plots=pages.data_url(image.getvalue(), "png"),
        shown=shown,
    )
    storage.write_bytes(url, page)


def _plot_ranking(axes: Axes, verdict: Verdict) -> None:
    standings = verdict.best_and_paper(_PLOTTED)
    names = []
    for row, standing in enumerate(standings):
        colour = pages.AMBER if standing.is_paper else pages.BLUE
        axes.plot(standing.values, [row] * len(standing.values), "o", color=colour, alpha=0.7)
        axes.plot(standing.mean, row, "|", color="black", markersize=12)
        if standing.is_paper and verdict.margin:
            axes.axvspan(standing.mean - verdict.margin, standing.mean, color=colour, alpha=0.12, lw=0)
        name = " / ".join(map(shown, standing.point.values()))
        names.append(f"{name} (paper)" if standing.is_paper else name)
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.invert_yaxis()
