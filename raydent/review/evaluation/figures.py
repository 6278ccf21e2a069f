"""The figures of `evaluate`, and their printed form."""

from typing import Any

from raydent.review.text import columns, named_counts

TITLES = {
    "teeth": "Tooth poses",
    "teeth_trained_on": "Tooth poses of patients that the model was trained on (no measure of its accuracy)",
    "implants": "Implant sites",
    "implants_trained_on": "Implant sites of patients that the model was trained on (no measure of its accuracy)",
}
_OWN_PROPOSALS = "Nobody changed or accepted these labels: this is agreement with a model, and not accuracy."
_SUSPECTS_PRINTED = 10


class Evaluation(dict[str, Any]):
    """The figures, as JSON has them; printed, they are tables. `docs/labels.md` explains each."""

    def __str__(self) -> str:
        lines = [_OWN_PROPOSALS, ""] if self["labels_are_proposals"] else []
        for name, title in TITLES.items():
            if figures := self.get(name):
                lines += [
                    title,
                    *columns([item for item in figures.items() if not isinstance(item[1], list | dict)]),
                    "",
                ]
                lines += _pose_tables(figures) + _trust_tables(figures) if name.startswith("teeth") else []
        left_out = named_counts(self["left_out"])
        return "\n".join([*lines, *(["Not counted above:", *left_out] if left_out else [])]).rstrip()


def _pose_tables(figures: dict[str, Any]) -> list[str]:
    teeth = [
        (f"{row['deg']}°", *(f"{row[name]:.1%}" for name in ("geodesic", "euler_max", "euler_mean")))
        for row in figures["teeth_within"]
    ]
    people = [(f"{row['deg']}°", f"{row['euler_mean']:.1%}") for row in figures["patients_within"]]
    numbers = [
        (
            row["fdi"],
            row["teeth"],
            f"{row['geodesic_deg']:.2f}",
            *map("{:.2f} ({:.2f})".format, row["euler_deg"], row["euler_deviation_deg"]),
            row["origin_l2_mm"],
        )
        for row in figures["by_fdi"]
    ]
    return [
        *columns([("Teeth within", "geodesic", "largest Euler", "mean Euler"), *teeth]),
        "",
        *columns([("Patients within", "mean Euler"), *people]),
        "",
        *columns([("FDI", "teeth", "geodesic °", "x ° (sd)", "y ° (sd)", "z ° (sd)", "origin mm"), *numbers]),
        "",
    ]


def _trust_tables(figures: dict[str, Any]) -> list[str]:
    def percent(share: float | None) -> str | None:
        return None if share is None else f"{share:.0%}"

    tables = {
        ("Fifth, surest first", "teeth", "expected °", "real °"): [
            (number, *row.values()) for number, row in enumerate(figures.get("calibration", ()), start=1)
        ],
        ("Least sure reviewed", "mean error left °", "of the worst 5% found", "of the flips found"): [
            (
                percent(row["share"]),
                row["error_left_deg"],
                percent(row["worst_found"]),
                percent(row["flips_found"]),
            )
            for row in figures.get("reviewing", ())
        ],
        ("Labels most likely to be wrong", "off by °", "expected °"): [
            tuple(row.values()) for row in figures.get("suspect_labels", ())[:_SUSPECTS_PRINTED]
        ],
    }
    return [line for header, rows in tables.items() if rows for line in (*columns([header, *rows]), "")]
