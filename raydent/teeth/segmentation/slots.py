"""Tooth numbers as the network's classes.

A slot is one of the 32 places for a permanent tooth. Each jaw has 16, from the third molar of quadrant 1
or 3 round to that of quadrant 2 or 4, the upper jaw first. A kind is a slot with left and right as one.
"""

import numpy as np

from raydent.teeth import numbering

PLACES = 8
JAW_SLOTS = 2 * PLACES
SLOTS = 2 * JAW_SLOTS

FDI_OF_SLOT = np.array(
    [*range(18, 10, -1), *range(21, 29), *range(38, 30, -1), *range(41, 49)], dtype=np.uint8
)
PLACE_OF_SLOT = (FDI_OF_SLOT % 10).astype(np.int64)
KIND_OF_SLOT = PLACE_OF_SLOT - 1 + PLACES * (np.arange(SLOTS) // JAW_SLOTS)
MIRRORED_SLOT = np.arange(SLOTS).reshape(2, JAW_SLOTS)[:, ::-1].ravel()
# Typical mesiodistal widths, from the central incisor back.
_UPPER_WIDTHS_MM = (8.6, 7.0, 7.9, 7.2, 6.8, 10.5, 10.0, 9.5)
_LOWER_WIDTHS_MM = (5.4, 6.0, 6.9, 7.1, 7.2, 11.2, 10.8, 10.5)
WIDTH_MM_OF_SLOT = np.array(_UPPER_WIDTHS_MM + _LOWER_WIDTHS_MM)[KIND_OF_SLOT]


def slot_of(fdi: int) -> int:
    """Return a tooth's slot. A milk tooth has that of the tooth which replaces it.

    >>> slot_of(18), slot_of(21), slot_of(61), slot_of(48)
    (0, 8, 8, 31)
    """
    return FDI_OF_SLOT.tolist().index(10 * numbering.quadrant(fdi) + fdi % 10)
