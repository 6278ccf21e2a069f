"""The review queue: the answers that are most likely to be wrong, worst first."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydent.stages.review import Review

SHARE = 0.15


def queue(items: pa.Table, review: Review, *, share: float = SHARE) -> np.ndarray:
    """Return the row numbers of every flagged item, and then of the least certain, up to `share` of all items.

    Reviewed items count towards the share, so that reviewing empties the queue.
    """
    flagged = _is_flagged(items, review)
    waiting = np.flatnonzero(~items["reviewed"].fill_null(False).to_numpy())
    reviewed_count = len(items) - len(waiting)
    count = max(math.ceil(share * len(items)) - reviewed_count, int(flagged[waiting].sum()))
    # Flags come first: the model's own certainty means little for a shape unlike its training data.
    urgency = (np.nan_to_num(review.uncertainty(items)) + flagged)[waiting]
    worst = np.argpartition(-urgency, count)[:count] if count < len(waiting) else np.arange(len(waiting))
    return waiting[worst[np.argsort(-urgency[worst], kind="stable")]]


def _is_flagged(items: pa.Table, review: Review) -> np.ndarray:
    flags = items["flags"].combine_chunks()
    is_harmless = pc.is_in(pc.list_flatten(flags), pa.array(list(review.harmless_flags), pa.string()))
    flagged = np.zeros(len(items), bool)
    flagged[pc.list_parent_indices(flags).filter(pc.invert(is_harmless)).to_numpy()] = True
    return flagged
