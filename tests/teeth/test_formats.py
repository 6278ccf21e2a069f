"""Each format's reader, on the forms that other programs write. Where VTK reads a form, it is the oracle."""

import struct

import numpy as np
import pytest
import vtk
from hypothesis import given, settings
from hypothesis import strategies as st
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from raydent import ScanError
from raydent.teeth.reading.formats import read_mesh
from raydent.teeth.reading.formats.words import Words

VERTICES = [[0, 0, 0], [2, 0, 0], [2, 3, 0], [0, 3, 0], [0, 3, 1.5]]
POLYGONS = [[3, 2, 4], [0, 1, 2, 3], [0, 3, 4]]
TRIANGLES = [[3, 2, 4], [0, 1, 2], [0, 2, 3], [0, 3, 4]]
VERTEX_LABELS = [11, 12, 13, 14, 15]
POLYGON_LABELS = [21, 22, 23]
TRIANGLE_LABELS = [21, 22, 22, 23]


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_mesh(tmp_path / name)

    return read


def assert_is_the_mesh(mesh, labelled=False):
    assert mesh.vertices.tolist() == VERTICES
    assert mesh.faces.tolist() == TRIANGLES
    if labelled:
        assert mesh.vertex_arrays["label"].tolist() == VERTEX_LABELS
        assert mesh.face_arrays["label"].tolist() == TRIANGLE_LABELS


def ply(encoding, newline=b"\n", length_type="uchar"):
    """With a Latin-1 comment, mixed polygons, lists of texture coordinates, and elements that are not needed."""
    header = f"""ply
format {encoding} 1.0
comment Kiefer_ü.jpg, before end_header
element camera 1
property float focus
element vertex 5
property short label
property float x
property double y
property float32 z
element face 3
property list {length_type} int vertex_indices
property list uchar float texcoord
property uint8 label
element edge 0
property int vertex1
end_header
"""
    rows = [("f", [2.5])]
    rows += [("hfdf", [label, *vertex]) for label, vertex in zip(VERTEX_LABELS, VERTICES, strict=True)]
    for label, corners in zip(POLYGON_LABELS, POLYGONS, strict=True):
        size = len(corners)
        layout = f"{'B' if length_type == 'uchar' else 'i'}{size}iB{2 * size}fB"
        rows.append((layout, [size, *corners, 2 * size, *[0.5] * 2 * size, label]))
    if encoding == "ascii":
        body = b"".join(" ".join(map(str, values)).encode() + newline for _, values in rows)
    else:
        order = ">" if "big" in encoding else "<"
        body = b"".join(struct.pack(order + layout, *values) for layout, values in rows)
    return header.encode("latin-1").replace(b"\n", newline) + body


ENCODINGS = ["ascii", "binary_little_endian", "binary_big_endian"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("length_type", ["uchar", "int"])
def test_ply_keeps_order_and_arrays(read, encoding, newline, length_type):
    assert_is_the_mesh(read("a.ply", ply(encoding, newline, length_type) + b"\n\0"), labelled=True)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_ply_that_is_cut_anywhere_or_holds_too_much_is_refused(read, encoding):
    content = ply(encoding)
    last_cut = len(content) - (3 if encoding == "ascii" else 1)  # in a text, 23 cut to 2 is still a number
    for damaged in [content + b"1 " * 600, *(content[:size] for size in range(1, last_cut + 1))]:
        with pytest.raises(ScanError, match="truncated, damaged"):
            read("a.ply", damaged)


def test_ply_triangle_strips(read):
    header = "ply\nformat ascii 1.0\nelement vertex 5\n" + "".join(
        f"property float {axis}\n" for axis in "xyz"
    )
    header += "element tristrips 1\nproperty list int int vertex_indices\nend_header\n"
    mesh = read("a.ply", header + "0 0 0\n" * 5 + "8 0 1 2 3 -1 2 3 4\n")
    assert mesh.faces.tolist() == [[0, 1, 2], [2, 1, 3], [2, 3, 4]]


OBJ = """\ufeff# v 9 9 9, in C:\\
v 0 0 0 0.5 0.5 0.5
vn 0 0 1
  v\t+2 0 0
v 2e0 3. -0.0
vt 0 1
g Zahn_ü
v .0 3 0 # a comment
v 0 \\
  3 1.5
f 4/1/1 3/1/1 5/1/1#another
l 1 2
f 1//1 2//1\\
 3//1 4//1

f -5 -2 -1"""


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_obj(read, newline):
    assert_is_the_mesh(read("a.obj", OBJ.replace("\n", newline)))


@pytest.mark.parametrize("header", ["OFF\n5 3 0", "OFF5 3 0", "# ü\nCOFF 5 3", "OFF\n# counts\n\n5 3 9"])
def test_off(read, header):
    lines = [[*vertex, 255, 0, 0] for vertex in VERTICES] + [[len(each), *each, 0.5] for each in POLYGONS]
    assert_is_the_mesh(read("a.off", "\n".join([header, *(" ".join(map(str, line)) for line in lines)])))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.obj", "v 0 0 0\nv 1 0\nv 0 1 0\nf 1 2 3\n", "fewer than three coordinates"),
        ("a.obj", "v 0 0 0\nv 1 Smith 0\nv 0 1 0\nf 1 2 3\n", "where a number should be"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\nf 1 2\n", "fewer than three corners"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 0 1 2\n", "vertex 0"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 -4\n", "names a vertex beyond"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 1 1 0\nf 1 2 3", "no line break"),
        ("a.off", "OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n4 0 1 2\n", "fewer corners than it claims"),
        ("a.off", "OFF\n3 2 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n", "fewer vertices or faces"),
    ],
)
def test_damage_is_named_and_never_quoted(read, name, content, cause):
    with pytest.raises(ScanError, match=cause) as raised:
        read(name, content)
    assert "Smith" not in raised.value.message


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(allow_nan=False)), st.sampled_from(["{!r}", "{:.6f}", "{:+.17E}"]))
def test_numbers_are_rounded_as_python_rounds_them(values, form):
    texts = [form.format(value) for value in values]
    assert Words(" ".join(texts).encode()).numbers(slice(None)).tolist() == [float(text) for text in texts]


def polydata(cells, labels):
    surface = vtk.vtkPolyData(points=vtk.vtkPoints(data=numpy_to_vtk(np.array(VERTICES), deep=True)))
    surface.AllocateEstimate(len(cells), 4)
    for cell_type, corners in cells:
        surface.InsertNextCell(cell_type, len(corners), corners)
    for data, values in ((surface.GetPointData(), VERTEX_LABELS), (surface.GetCellData(), labels)):
        array = numpy_to_vtk(np.array(values), deep=True)
        array.SetName("label")
        data.AddArray(array)
    return surface


def with_a_line():
    cells = [(vtk.VTK_POLY_LINE, [0, 1, 2]), *((vtk.VTK_POLYGON, corners) for corners in POLYGONS)]
    return polydata(cells, [99, *POLYGON_LABELS])


def filtered(algorithm, dataset):
    algorithm.SetInputData(dataset)
    algorithm.Update()
    return algorithm.GetOutput()


def written(writer, dataset, path):
    writer.SetFileName(str(path))
    writer.SetInputData(dataset)
    assert writer.Write()
    return path


@pytest.mark.parametrize("mode", ["Ascii", "Binary", "Appended", "Raw"])
@pytest.mark.parametrize("compressor", ["None", "ZLib", "LZ4", "LZMA"])
@pytest.mark.parametrize("options", [{}, {"header_type": 64, "byte_order": 0}])
def test_vtp_in_every_encoding(tmp_path, mode, compressor, options):
    writer = vtk.vtkXMLPolyDataWriter(encode_appended_data=mode != "Raw", **options)
    getattr(writer, f"SetDataModeTo{mode.replace('Raw', 'Appended')}")()
    getattr(writer, f"SetCompressorTypeTo{compressor}")()
    assert_is_the_mesh(read_mesh(written(writer, with_a_line(), tmp_path / "a.vtp")), labelled=True)


@pytest.mark.parametrize("file_type", [vtk.VTK_ASCII, vtk.VTK_BINARY])
@pytest.mark.parametrize("version", [42, 51])
def test_legacy_polydata_and_unstructured_grids(tmp_path, file_type, version):
    surface = with_a_line()
    grid = filtered(vtk.vtkAppendFilter(), surface)
    for writer_type, dataset in ((vtk.vtkPolyDataWriter, surface), (vtk.vtkUnstructuredGridWriter, grid)):
        writer = writer_type(file_type=file_type, file_version=version)
        assert_is_the_mesh(read_mesh(written(writer, dataset, tmp_path / "a.vtk")), labelled=True)


def test_a_grid_of_solid_cells_is_refused_by_name(read):
    grid = "# vtk DataFile Version 4.2\nx\nASCII\nDATASET UNSTRUCTURED_GRID\nPOINTS 4 float\n"
    with pytest.raises(ScanError, match="type 10, which are not polygons"):
        read("a.vtk", grid + "0 0 0 1 0 0 0 1 0 0 0 1\nCELLS 1 5\n4 0 1 2 3\nCELL_TYPES 1\n10\n")


def test_strips_are_split_as_vtk_splits_them(tmp_path):
    surface = polydata([(vtk.VTK_TRIANGLE, [0, 1, 4]), (vtk.VTK_TRIANGLE_STRIP, [0, 1, 3, 2, 4])], [1, 2])
    mesh = read_mesh(written(vtk.vtkXMLPolyDataWriter(), surface, tmp_path / "a.vtp"))
    expected = filtered(vtk.vtkTriangleFilter(), surface)
    assert mesh.faces.ravel().tolist() == vtk_to_numpy(expected.GetPolys().GetConnectivityArray()).tolist()
    assert mesh.face_arrays["label"].tolist() == [1, 2, 2, 2]


@pytest.mark.parametrize("space", ["RAS", "LPS"])
def test_slicers_tag_in_a_vtp(tmp_path, space):
    surface = with_a_line()
    tag = vtk.vtkStringArray(name="SPACE")
    tag.InsertNextValue(space)
    surface.GetFieldData().AddArray(tag)
    assert read_mesh(written(vtk.vtkXMLPolyDataWriter(), surface, tmp_path / "a.vtp")).is_ras == (
        space == "RAS"
    )
