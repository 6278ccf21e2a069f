"""Checking the sizes that a VTK file claims. VTK itself takes whatever memory a file asks for."""

import math
import re
from base64 import b64decode
from typing import Any, Literal
from xml.etree.ElementTree import Element, XMLPullParser

from raydent.teeth.reading.formats.checks import check_count, check_unpacked_size

_LEGACY_SIZES = re.compile(
    rb"""\n[ \t]*+(?=[a-z])(?:
        (?:points|vertices|lines|polygons|triangle_strips|cells|cell_types|point_data|cell_data)
            \s+(?P<rows>\d+)(?:[ \t]+(?P<corners>\d+))?
        | (?:field|lookup_table)[ ]+\S+[ ]+(?P<entries>\d+)
        | (?:scalars[ ]+\S+|color_scalars)[ ]+\S+[ ]+(?P<components>\d+)
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_LEGACY_FIELD_ARRAYS = re.compile(
    rb"\n\S++ +(\d++) +(\d++) +(?:bit|char|short|int|long|float|double|string|variant|(?:un)?signed|utf8|vtk)",
    re.IGNORECASE,
)
_APPENDED = re.compile(rb"<AppendedData([^>]*)>\s*_?")
_CELL_COUNTS = ("NumberOfVerts", "NumberOfLines", "NumberOfStrips", "NumberOfPolys")


def check_legacy_sizes(content: bytes) -> None:
    """Raise `ScanError` if a legacy `.vtk` file claims more than it can hold."""
    file_bytes = len(content)
    after_title = content.find(b"\n", content.find(b"\n") + 1)
    most_rows = 0
    in_arrays = 0
    for found in _LEGACY_SIZES.findall(content, after_title):
        rows, corners, entries, components = (int(number or 0) for number in found)
        check_count(rows, "vertices or faces", file_bytes=file_bytes)
        check_unpacked_size(max(rows, corners), file_bytes=file_bytes)
        most_rows = max(most_rows, rows)
        in_arrays += entries + components * most_rows
    for components, rows in _LEGACY_FIELD_ARRAYS.findall(content, after_title):
        in_arrays += int(components) * int(rows)
    check_unpacked_size(in_arrays, file_bytes=file_bytes)


def check_xml_sizes(content: bytes) -> None:
    """Raise `ScanError` if a `.vtp` file's arrays are too large, by its XML or by their own headers."""
    appended = _APPENDED.search(content)
    parser: Any = XMLPullParser(["start"])
    parser.feed(content[: appended.start()] if appended else content)  # appended data is not XML
    root, *_ = (element for _, element in parser.read_events())
    check_unpacked_size(_declared_numbers(root, len(content)), file_bytes=len(content))
    stored = sum(_stored_numbers(array, root, appended) for array in root.iterfind(".//*[@format]"))
    check_unpacked_size(stored, file_bytes=len(content))


def _declared_numbers(root: Element, file_bytes: int) -> int:
    """Count the numbers that VTK makes room for. It joins all pieces, and gives each the same arrays."""
    pieces = list(root.iter("Piece"))
    points = sum(_count(piece, "NumberOfPoints") for piece in pieces)
    cells = sum(_count(piece, name) for piece in pieces for name in _CELL_COUNTS)
    check_count(max(points, cells), "vertices or faces", file_bytes=file_bytes)

    def components(path: str) -> int:
        return max((sum(map(_components, piece.iterfind(path))) for piece in pieces), default=0)

    in_fields = sum(
        _count(array, "NumberOfTuples") * _components(array) for array in root.iterfind(".//FieldData/*")
    )
    in_points = points * (components("Points/*") + components("PointData/*"))
    return in_fields + in_points + cells * (1 + components("CellData/*"))


def _stored_numbers(array: Element, root: Element, appended: re.Match[bytes] | None) -> int:
    """Count the numbers in a binary array, from the header of its data. Nothing is decompressed."""
    is_compressed = bool(root.get("compressor"))
    word_bytes = 8 if root.get("header_type") == "UInt64" else 4
    header_bytes = word_bytes * (3 if is_compressed else 1)
    base64_bytes = 4 * math.ceil(header_bytes / 3)
    if array.get("format") == "appended" and appended:
        start = appended.end() + _count(array, "offset")
        header = appended.string[start : start + base64_bytes]
        if b"raw" not in appended[1]:
            header = b64decode(header)
    elif array.get("format") == "binary":
        text = (array.text or "") + "".join(child.tail or "" for child in array)
        header = b64decode(text.lstrip()[:base64_bytes])
    else:
        return 0  # text takes at least two bytes a number

    order: Literal["big", "little"] = "big" if root.get("byte_order") == "BigEndian" else "little"
    words = [int.from_bytes(header[at : at + word_bytes], order) for at in range(0, header_bytes, word_bytes)]
    size = words[0]
    if is_compressed and size:
        blocks, block_bytes, last_block_bytes = words
        size = (blocks - 1) * max(block_bytes, 1) + (last_block_bytes or block_bytes)
    bits = re.search(r"(8|16|32|64)$", array.get("type", ""))
    return 8 * size // (int(bits[1]) if bits else 8)


def _components(array: Element) -> int:
    return max(_count(array, "NumberOfComponents"), 1)


def _count(element: Element, attribute: str) -> int:
    return abs(int(element.get(attribute) or 0))
