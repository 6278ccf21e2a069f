"""The review queue: the teeth and sites that are most likely to be wrong, worst first."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SHARE = 0.15
# It notes a repair that leaves the answer as good as any.
_HARMLESS_FLAGS = ["inside_out"]


def queue(table: pa.Table, *, share: float = SHARE) -> np.ndarray:
    """Row numbers in `teeth` or `implants`: all the flagged rows, then the least sure, up to `share` of the table.

    Reviewed rows count towards the share, so that reviewing empties the queue.
    """
    is_teeth = "expected_error_deg" in table.column_names
    doubt = table["expected_error_deg"].to_numpy() / 180 if is_teeth else 1 - table["score"].to_numpy()
    flags, flagged = table["flags"].combine_chunks(), np.zeros(len(table), bool)
    counts = pc.invert(pc.is_in(pc.list_flatten(flags), pa.array(_HARMLESS_FLAGS)))
    flagged[pc.list_parent_indices(flags).filter(counts).to_numpy()] = True
    waiting = np.flatnonzero(~table["reviewed"].fill_null(False).to_numpy())
    count = max(math.ceil(share * len(table)) - (len(table) - len(waiting)), int(flagged.sum()))
    # Flags come first: an expected error means little for a shape unlike the training data.
    order = -(doubt + flagged)[waiting]
    worst = np.argpartition(order, count)[:count] if count < len(order) else np.arange(len(order))
    return waiting[worst[np.argsort(order[worst], kind="stable")]]
