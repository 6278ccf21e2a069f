"""The size that a JPEG, JPEG-LS or JPEG 2000 frame gives itself.

Decoders take memory for that size, whatever the DICOM header says, so it is checked first.
"""

import struct
from typing import NamedTuple

_JPEG_START = b"\xff\xd8"
# The start-of-frame markers of JPEG, and F7 for JPEG-LS. C4, C8 and CC mean other things.
_START_OF_FRAME = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
# The start-of-codestream marker, and then the SIZ marker.
_JPEG_2000_START = b"\xff\x4f\xff\x51"


class CodedSize(NamedTuple):
    """A frame's size in pixels, its samples per pixel, and its bits per sample."""

    rows: int
    columns: int
    samples: int
    bits: int


def coded_size(frame: bytes) -> CodedSize:
    """Read the size from a frame's own header. A frame with no such header raises.

    >>> coded_size(bytes.fromhex("ffd8 ffc3 000b 0c 0028 0024 01"))
    CodedSize(rows=40, columns=36, samples=1, bits=12)
    """
    return _jpeg_size(frame) if frame.startswith(_JPEG_START) else _jpeg_2000_size(frame)


def _jpeg_size(frame: bytes) -> CodedSize:
    """Skip from segment to segment until the start of the frame (ITU-T T.81, B.2.2)."""
    position = len(_JPEG_START)
    while True:
        position = frame.index(b"\xff", position)
        marker, length = struct.unpack_from(">xBH", frame, position)
        if marker in _START_OF_FRAME:
            bits, rows, columns, samples = struct.unpack_from(">4xBHHB", frame, position)
            return CodedSize(rows, columns, samples, bits)
        is_padding = marker == 0xFF
        position += 1 if is_padding else 2 + length


def _jpeg_2000_size(frame: bytes) -> CodedSize:
    """Read the SIZ segment (ITU-T T.800, A.5.1)."""
    position = frame.index(_JPEG_2000_START)
    right, bottom, left, top, samples, depth = struct.unpack_from(">8x4I16xHB", frame, position)
    # The top bit of the depth is the sign, and the rest is the number of bits less one.
    return CodedSize(bottom - top, right - left, samples, (depth & 0x7F) + 1)
