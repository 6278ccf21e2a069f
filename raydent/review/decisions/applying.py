"""Lay the log's decisions over the models' records, on their way to the published tables."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from raydent.review.answers import reviewed_stages
from raydent.review.decisions.log import Decision, DecisionLog, as_table
from raydent.review.decisions.state import ScanState
from raydent.stages.labelling import LeftOut
from raydent.stages.modality import Row

SHARED_NUMBER = "new number(s) are set aside while another item of the scan has the same one"


class Applier:
    def __init__(self, log: DecisionLog) -> None:
        self._log = log
        self._decided = pc.unique(log.table["fingerprint"])
        self._stages = [
            (stage.name, review, corrections)
            for stage, review in reviewed_stages()
            if (corrections := stage.corrections)
        ]
        self.notes: LeftOut = defaultdict(list)

    def __call__(self, records: pa.Table) -> Iterator[tuple[pa.Table, pa.Table]]:
        """Yield the records as they are to be published, a part at a time, each part with its standing decisions."""
        is_decided = pc.is_in(records["fingerprint"], self._decided)
        yield records.filter(pc.invert(is_decided)), as_table([])
        for some in self._log.with_decisions(records.filter(is_decided)):
            standing = [decision for record, decisions in some for decision in self._apply(record, decisions)]
            yield pa.Table.from_pylist([record for record, _ in some], records.schema), as_table(standing)

    def _apply(self, record: Row, decisions: list[Decision]) -> list[Decision]:
        """Change the record, and return the decisions that stand, under the scan's present name."""
        standing = []
        for stage, review, corrections in self._stages:
            own = [decision for decision in decisions if decision.stage == stage]
            if not own or record[review.table] is None:
                continue
            state = ScanState(record, review, corrections, own)
            rows, set_aside = state.rows()
            record |= corrections.tables(record, rows)
            standing += [decision for decision in state.standing() if decision not in set_aside]
            for decision in set_aside:
                self.notes[SHARED_NUMBER].append(f"{record['scan']}, {decision.item}")
        return [replace(decision, scan=record["scan"], case=record["case"]) for decision in standing]
