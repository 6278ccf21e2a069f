"""Write what a person reads in a model's folder: its card and its learning curve."""

import io

import yaml

from raydent import plain_text
from raydent.archive import storage
from raydent.training import folder
from raydent.training.dataset import Shard, Split

CURVE = "learning-curve.png"
HISTORY = "history.json"
_MOST_MARKED_EPOCHS = 60
_LOG_SCALE_RATIO = 10
"""A curve gets a logarithmic axis if its largest value is over this many times its smallest."""


def write(
    url: str,
    description: folder.Description,
    split: Split,
    history: list[dict[str, float]],
    *,
    objective: str,
) -> None:
    """Write the card, the history, and a plot of the loss and of the metric `objective`, into the folder `url`."""
    storage.write_json(storage.join(url, HISTORY), history)
    storage.write_bytes(storage.join(url, CURVE), _curve(history, objective))
    storage.write_bytes(storage.join(url, folder.CARD), _card(description, split).encode())


def _card(description: folder.Description, split: Split) -> str:
    settings = dict(description.job)
    notes = plain_text.for_markdown(settings.pop("notes").strip())
    figures = "\n".join(f"| `{name}` | {_figure(value)} |" for name, value in description.metrics.items())
    return f"""# {settings["network"]}, {settings["preset"]} preset

{notes or "The job gave no `notes` on where its data came from."}

This model is not a medical device. Its answers are proposals for a qualified person to review.

## Training

It learned from {_count(split.train)}, and was validated and calibrated on {_count(split.validation)}.
The figures are from those validation patients, after the last epoch.
They say nothing of other scanners or labelling habits.

| Figure | Value |
|---|---|
{figures}

![Learning curve]({CURVE})

## Settings

```yaml
{yaml.safe_dump(settings, sort_keys=False, default_flow_style=None)}```
"""


def _figure(value: float | None) -> str:
    return "none" if value is None else f"{value:.4g}"


def _count(shards: list[Shard]) -> str:
    rows = sum(shard.rows for shard in shards)
    cases = {shard.case for shard in shards}
    return f"{rows:,} {shards[0].samples} of {len(cases):,} patients"


def _curve(history: list[dict[str, float]], objective: str) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3), layout="constrained")
    titles = {"loss": "Training loss", objective: f"Validation {objective}"}
    for axes, (name, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        epochs = [record["epoch"] for record in history if name in record]
        values = [record[name] for record in history if name in record]
        is_wide = 0 < _LOG_SCALE_RATIO * min(values) < max(values)
        axes.plot(epochs, values, marker="." if len(epochs) < _MOST_MARKED_EPOCHS else "")
        axes.set(title=title, xlabel="Epoch", yscale="log" if is_wide else "linear")
        axes.grid(alpha=0.3, which="both")
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=90)
    return image.getvalue()
