"""The figures of `evaluate`, and their printed form."""

from typing import Any

from raydent.review.label_files import labelled_stages
from raydent.review.text import columns, named_counts

TRAINED_ON = "_trained_on"
"""The end of the key under which the figures of a model's own patients are kept apart."""

_TITLE_ENDINGS = {
    "": "",
    TRAINED_ON: " of patients that the model was trained on (no measure of its accuracy)",
}
_OWN_PROPOSALS = "Nobody changed or accepted these labels: this is agreement with a model, and not accuracy."


class Evaluation(dict[str, Any]):
    """The figures, as JSON has them; printed, they are tables. `docs/labels.md` explains each."""

    def __str__(self) -> str:
        lines = [_OWN_PROPOSALS, ""] if self["labels_are_proposals"] else []
        for _, labelling in labelled_stages():
            for suffix, ending in _TITLE_ENDINGS.items():
                if figures := self[labelling.name + suffix]:
                    numbers = [item for item in figures.items() if not isinstance(item[1], list | dict)]
                    lines += [labelling.title + ending, *columns(numbers), "", *labelling.printed(figures)]
        if left_out := named_counts(self["left_out"]):
            lines += ["Not counted above:", *left_out]
        return "\n".join(lines).rstrip()
