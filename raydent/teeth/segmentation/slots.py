"""Tooth numbers as the network's classes.

A slot is one of the 32 places for a permanent tooth. Each jaw has 16, from the third molar of quadrant 1
or 3 round to that of quadrant 2 or 4, the upper jaw first. A kind is a slot with left and right as one.
"""

import numpy as np

from raydent.teeth import numbering

PLACES = 8
JAW_SLOTS = 2 * PLACES
SLOTS = 2 * JAW_SLOTS

FDI_OF_SLOT = np.array(numbering.PERMANENT, np.uint8)
PLACE_OF_SLOT = (FDI_OF_SLOT % 10).astype(np.int64)
KIND_OF_SLOT = PLACE_OF_SLOT - 1 + PLACES * (np.arange(SLOTS) // JAW_SLOTS)
MIRRORED_SLOT = np.arange(SLOTS).reshape(2, JAW_SLOTS)[:, ::-1].ravel()
WIDTH_MM_OF_SLOT = np.array([numbering.typical_width_mm(fdi) for fdi in numbering.PERMANENT])


def slot_of(fdi: int) -> int:
    """Return a tooth's slot. A milk tooth has that of the tooth which replaces it.

    >>> slot_of(18), slot_of(21), slot_of(61), slot_of(48)
    (0, 8, 8, 31)
    """
    return numbering.PERMANENT.index(10 * numbering.quadrant(fdi) + fdi % 10)
