"""VTP and legacy VTK files. VTK is slow to import, so import this module only when such a file is met."""

import re

import numpy as np
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkLogger, vtkOutputWindow, vtkStringOutputWindow
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkFieldData, vtkPointSet, vtkPolyData
from vtkmodules.vtkIOLegacy import vtkPolyDataReader, vtkUnstructuredGridReader
from vtkmodules.vtkIOXML import vtkXMLPolyDataReader

from raydent.errors import Reason, ScanError
from raydent.teeth.mesh import Mesh
from raydent.teeth.reading.formats.checks import Damaged
from raydent.teeth.reading.formats.polygons import Cell, triangulate
from raydent.teeth.reading.formats.vtk_sizes import check_legacy_sizes, check_xml_sizes

_UNSTRUCTURED_GRID = re.compile(rb"\n\s*dataset\s+unstructured_grid", re.IGNORECASE)
# By VTK's cell type: empty, vertex, poly-vertex, line and polyline; triangle; strip; polygon; quadrilateral.
_CELL_KINDS = dict.fromkeys(range(5), Cell.NO_SURFACE)
_CELL_KINDS |= {5: Cell.POLYGON, 6: Cell.STRIP, 7: Cell.POLYGON, 9: Cell.POLYGON}


def read_vtk(content: bytes) -> Mesh:
    """Read polygonal data, or an unstructured grid of polygons, with its arrays of one component."""
    dataset = _parse(content)
    corners, sizes, kinds = (
        _polydata_cells(dataset) if isinstance(dataset, vtkPolyData) else _grid_cells(dataset)
    )
    cell_arrays = _scalars(dataset.GetCellData())
    faces, face_arrays = triangulate(corners, sizes, cell_arrays, kinds=kinds, file_bytes=len(content))
    vertices = vtk_to_numpy(dataset.GetPoints().GetData()).copy()
    return Mesh(vertices, faces, _scalars(dataset.GetPointData()), face_arrays, is_ras=_is_ras(dataset))


def _parse(content: bytes) -> vtkPointSet:
    # VTK reports damage only as text, and goes on with what it has.
    vtkLogger.SetStderrVerbosity(vtkLogger.VERBOSITY_OFF)
    complaints = vtkStringOutputWindow()
    vtkOutputWindow.SetInstance(complaints)
    if content.startswith(b"# vtk"):
        check_legacy_sizes(content)
        is_grid = _UNSTRUCTURED_GRID.search(content[:1024])
        reader_type = vtkUnstructuredGridReader if is_grid else vtkPolyDataReader
        reader = reader_type(read_all_scalars=True, read_all_fields=True)
        reader.SetBinaryInputString(content, len(content))
    else:
        check_xml_sizes(content)
        reader = vtkXMLPolyDataReader()
        reader.SetInputString(content)
    reader.ReadFromInputStringOn()
    reader.Update()
    if complaints.GetOutput():
        raise Damaged("VTK cannot read all of it as a surface")
    return reader.GetOutput()


def _polydata_cells(surface: vtkPolyData) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the cells' corners, sizes and kinds, in the order that their arrays have."""
    groups = (surface.GetVerts(), surface.GetLines(), surface.GetPolys(), surface.GetStrips())
    kinds = (Cell.NO_SURFACE, Cell.NO_SURFACE, Cell.POLYGON, Cell.STRIP)
    corners, sizes = zip(*map(_corners_and_sizes, groups), strict=True)
    return np.concatenate(corners), np.concatenate(sizes), np.repeat(kinds, [len(each) for each in sizes])


def _grid_cells(grid: vtkPointSet) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    types = [grid.GetCellType(cell) for cell in range(grid.GetNumberOfCells())]
    if other_types := set(types) - set(_CELL_KINDS):
        raise ScanError(
            Reason.UNREADABLE,
            f"it has cells of VTK type {min(other_types)}, which are not polygons; export its surface",
        )
    corners, sizes = _corners_and_sizes(grid.GetCells())
    return corners, sizes, np.array([_CELL_KINDS[each] for each in types])


def _corners_and_sizes(cells: vtkCellArray) -> tuple[np.ndarray, np.ndarray]:
    return vtk_to_numpy(cells.GetConnectivityArray()), np.diff(vtk_to_numpy(cells.GetOffsetsArray()))


def _scalars(data: vtkFieldData) -> dict[str, np.ndarray]:
    arrays = (data.GetArray(index) for index in range(data.GetNumberOfArrays()))
    return {
        str(array.GetName()): vtk_to_numpy(array).copy()
        for array in arrays
        if array is not None and array.GetNumberOfComponents() == 1
    }


def _is_ras(dataset: vtkPointSet) -> bool:
    """A VTP has no comment, so 3D Slicer names its coordinates in a field array."""
    tag = dataset.GetFieldData().GetAbstractArray("SPACE")
    return tag is not None and tag.GetNumberOfValues() > 0 and tag.GetValue(0) == "RAS"
