"""PLY, text or binary in either byte order.

A file is a series of elements, such as `vertex` and `face`. Each is a table whose columns are called
properties, and a cell holds either one number or a list of them.
"""

import re
from codecs import BOM_UTF8
from typing import Literal, NamedTuple

import numpy as np

from raydent.compiled import kernel
from raydent.teeth.mesh import Mesh
from raydent.teeth.reading.formats.checks import MAX_TRAILER_BYTES, Damaged, check_count
from raydent.teeth.reading.formats.polygons import Cell, triangulate
from raydent.teeth.reading.formats.words import Words

_END_OF_HEADER = re.compile(rb"[\r\n][ \t]*end_header[ \t]*")
_BYTE_ORDERS: dict[str, Literal["<", ">"]] = {
    "ascii": "<",
    "binary_little_endian": "<",
    "binary_big_endian": ">",
}
# The format's first names for its types. The later ones, such as `uint8`, are NumPy's too.
_OLD_TYPE_NAMES = {"char": "int8", "uchar": "uint8", "short": "int16", "ushort": "uint16"}
_OLD_TYPE_NAMES |= {"int": "int32", "uint": "uint32", "float": "float32", "double": "float64"}
_END_OF_STRIP = -1
_TOO_SHORT = "it holds fewer vertices or faces than its header claims"


class _Property(NamedTuple):
    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None
    """The type of a list's length; None if the property is one number."""


class _Element(NamedTuple):
    name: str
    rows: int
    properties: list[_Property]


class _Table(NamedTuple):
    scalars: dict[str, np.ndarray]
    lists: dict[str, tuple[np.ndarray, np.ndarray]]
    """The values of all rows, one row after another, and the length of each row's list."""


def read_ply(content: bytes) -> Mesh:
    """Read a PLY file's vertices and faces, with every property that is one number for each of them."""
    encoding, elements, body_start = _read_header(content)
    for element in elements:
        check_count(element.rows, "vertices or faces", file_bytes=len(content))
    body = _Body(content, body_start, encoding)
    tables = {element.name: body.read(element) for element in elements}
    if body.unread_bytes > MAX_TRAILER_BYTES:
        raise Damaged("it holds more than its header claims")

    if "vertex" not in tables or not {"x", "y", "z"} <= set(tables["vertex"].scalars):
        raise Damaged("it has no vertices with x, y and z")
    vertex_arrays = tables["vertex"].scalars
    vertices = np.stack([vertex_arrays[axis] for axis in "xyz"], 1)
    faces, face_arrays = _faces(tables, len(content))
    return Mesh(vertices, faces, vertex_arrays, face_arrays)


def _faces(tables: dict[str, _Table], file_bytes: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    corners, sizes = _corner_lists(tables.get("face"))
    if len(sizes):
        return triangulate(corners, sizes, tables["face"].scalars, file_bytes=file_bytes)
    corners, sizes = _corner_lists(tables.get("tristrips"))
    corners = np.insert(corners.astype(np.int64), np.cumsum(sizes), _END_OF_STRIP)
    is_end = corners == _END_OF_STRIP
    sizes = np.diff(np.flatnonzero(is_end), prepend=-1) - 1
    return triangulate(corners[~is_end], sizes, {}, kinds=Cell.STRIP, file_bytes=file_bytes)


def _corner_lists(table: _Table | None) -> tuple[np.ndarray, np.ndarray]:
    for name in ("vertex_indices", "vertex_index"):
        if table is not None and name in table.lists:
            return table.lists[name]
    return np.empty(0, int), np.empty(0, int)


def _read_header(content: bytes) -> tuple[str, list[_Element], int]:
    """Return the encoding, the elements, and the offset of the data."""
    end = _END_OF_HEADER.search(content)
    if end is None or content[:16].removeprefix(BOM_UTF8).lstrip()[:3].lower() != b"ply":
        raise Damaged("it has no PLY header")
    encoding = "ascii"
    elements: list[_Element] = []
    for line in content[: end.start()].splitlines():
        # Comments may be in any code page. They and other unknown lines are ignored.
        match line.decode(errors="replace").split():
            case ["format", name, *_]:
                encoding = name.lower()
            case ["element", name, rows, *_]:
                if not rows.isdecimal():
                    raise Damaged("a count in its header is not a number")
                elements.append(_Element(name, int(rows), []))
            case ["property", "list", length_type, value_type, name, *_]:
                elements[-1].properties.append(_Property(name, _dtype(value_type), _dtype(length_type)))
            case ["property", value_type, name, *_]:
                elements[-1].properties.append(_Property(name, _dtype(value_type), None))
    # Binary data may begin with a line feed, so CR LF is one line break only if the header's lines end so.
    uses_crlf = content.startswith(b"\r\n", end.end()) and end[0].startswith(b"\n")
    return encoding, elements, end.end() + (2 if uses_crlf else 1)


def _dtype(name: str) -> np.dtype:
    name = _OLD_TYPE_NAMES.get(name, name)
    if not re.fullmatch(r"u?int(8|16|32|64)|float(16|32|64)", name):
        raise Damaged("its header names an unknown type of number")
    return np.dtype(name)


class _Body:
    """The data after the header, as an array of units: the bytes of a binary file, or the numbers of a text."""

    def __init__(self, content: bytes, start: int, encoding: str) -> None:
        self.is_text = encoding == "ascii"
        self.byte_order = _BYTE_ORDERS[encoding]
        self.position = 0
        if self.is_text:
            self.units = Words(content.rstrip(b"\0\x1a"), start).numbers(
                slice(None)
            )  # less any end-of-file mark
        else:
            self.units = np.frombuffer(content, np.uint8, offset=start)

    @property
    def unread_bytes(self) -> int:
        return self.units[self.position :].nbytes

    def read(self, element: _Element) -> _Table:
        """Read the next element."""
        if all(each.length_dtype is None for each in element.properties):
            return self._read_equal_rows(element)
        return self._read_rows_with_lists(element)

    def _read_equal_rows(self, element: _Element) -> _Table:
        row_width = sum(self._width(each.dtype) for each in element.properties)
        rows = self.units[self.position : self.position + element.rows * row_width]
        if len(rows) < element.rows * row_width:
            raise Damaged(_TOO_SHORT)
        self.position += len(rows)
        rows = rows.reshape(element.rows, row_width)
        scalars = {}
        start = 0
        for name, dtype, _ in element.properties:
            scalars[name] = self._values(rows[:, start : start + self._width(dtype)], dtype)[:, 0]
            start += self._width(dtype)
        return _Table(scalars, {})

    def _read_rows_with_lists(self, element: _Element) -> _Table:
        table = _Table({}, {})
        widths = np.array([self._width(each.dtype) for each in element.properties])
        length_widths = np.array([self._width(each.length_dtype) for each in element.properties])
        units = self.units[self.position :]
        starts, lengths, end = _locate(units, element.rows, widths, length_widths, self.byte_order == ">")
        if end < 0:
            raise Damaged(_TOO_SHORT)
        self.position += end

        for column, (name, dtype, length_dtype) in enumerate(element.properties):
            values = self._values(_gather(units, starts[column], lengths[column], widths[column]), dtype)
            if length_dtype is None:
                table.scalars[name] = values
            else:
                table.lists[name] = (values, lengths[column])
        return table

    def _width(self, dtype: np.dtype | None) -> int:
        """Return how many units one number takes."""
        if dtype is None:
            return 0
        return 1 if self.is_text else dtype.itemsize

    def _values(self, units: np.ndarray, dtype: np.dtype) -> np.ndarray:
        if not self.is_text:
            return units.view(dtype.newbyteorder(self.byte_order)).astype(dtype, copy=False)
        with np.errstate(invalid="ignore", over="ignore"):  # coordinates and indices are checked later
            return units.astype(dtype)


@kernel()
def _locate(
    units: np.ndarray, rows: int, widths: np.ndarray, length_widths: np.ndarray, big_endian: bool
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return (properties, rows) starts and lengths of an element's cells, and its end: -1 if data is missing."""
    fits = rows * len(widths) <= len(units)  # so a false count takes no memory
    starts = np.empty((len(widths), rows if fits else 0), np.int32)
    lengths = np.empty_like(starts)
    if not fits:
        return starts, lengths, -1
    at = 0
    for row in range(rows):
        for column in range(len(widths)):
            digits = length_widths[column]
            if at + digits > len(units):
                return starts, lengths, -1
            length = 0.0 if digits else 1.0
            for digit in range(digits):
                length = 256 * length + units[at + (digit if big_endian else digits - 1 - digit)]
            at += digits
            if not 0 <= length * widths[column] <= len(units) - at:
                return starts, lengths, -1
            starts[column, row] = at
            lengths[column, row] = int(length)
            at += int(length) * widths[column]
    return starts, lengths, at


@kernel()
def _gather(units: np.ndarray, starts: np.ndarray, lengths: np.ndarray, width: int) -> np.ndarray:
    """Copy one property's cells end to end."""
    gathered = np.empty(lengths.sum() * width, units.dtype)
    size = np.uint64(0)  # an unsigned index needs no test for counting from the end
    for row in range(len(starts)):
        start = np.uint64(starts[row])
        length = np.uint64(lengths[row] * width)
        for unit in range(length):
            gathered[size + unit] = units[start + unit]
        size += length
    return gathered
