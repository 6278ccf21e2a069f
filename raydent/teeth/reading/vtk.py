"""VTP and legacy VTK files. VTK is slow to import, so this is imported only when one is met."""

import re

import numpy as np
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkLogger, vtkOutputWindow, vtkStringOutputWindow
from vtkmodules.vtkCommonDataModel import vtkFieldData, vtkPolyData
from vtkmodules.vtkFiltersCore import vtkTriangleFilter
from vtkmodules.vtkIOLegacy import vtkPolyDataReader
from vtkmodules.vtkIOXML import vtkXMLPolyDataReader

from raydent.teeth.mesh import Mesh, check_claim, fan_triangles

_COUNTS = re.compile(
    rb'(?:NumberOf(?:Points|Polys|Strips)="|\n(?:POINTS|POLYGONS|POINT_DATA|CELL_DATA) +)(\d+)'
)


def read_polydata(content: bytes) -> Mesh:
    for count in _COUNTS.findall(content):
        check_claim(int(count), "vertices or faces", file_bytes=len(content))
    surface = _parse(content)
    if surface.GetNumberOfCells() != surface.GetNumberOfPolys():  # strips, or stray lines and points
        triangles = vtkTriangleFilter(pass_lines=False, pass_verts=False)
        surface = triangles.execute(surface)
    polys = surface.GetPolys()
    sides = np.diff(vtk_to_numpy(polys.GetOffsetsArray()))
    faces, polygons = fan_triangles(vtk_to_numpy(polys.GetConnectivityArray()).astype(np.int64), sides)
    return Mesh(
        vtk_to_numpy(surface.GetPoints().GetData()).copy(),
        faces,
        _scalars(surface.GetPointData()),
        {name: values[polygons] for name, values in _scalars(surface.GetCellData()).items()},
    )


def _parse(content: bytes) -> vtkPolyData:
    # VTK reports damage only as text, and goes on with what it has.
    vtkLogger.SetStderrVerbosity(vtkLogger.VERBOSITY_OFF)
    complaints = vtkStringOutputWindow()
    vtkOutputWindow.SetInstance(complaints)
    if content.startswith(b"# vtk"):
        reader = vtkPolyDataReader(read_all_scalars=True, read_all_fields=True)
        reader.SetBinaryInputString(content, len(content))
    else:
        reader = vtkXMLPolyDataReader()
        reader.SetInputString(content)
    reader.ReadFromInputStringOn()
    reader.Update()
    if complaints.GetOutput():
        raise ValueError("VTK could not read all of the file")
    return reader.GetOutput()


def _scalars(data: vtkFieldData) -> dict[str, np.ndarray]:
    arrays = (data.GetArray(index) for index in range(data.GetNumberOfArrays()))
    return {
        str(array.GetName()): vtk_to_numpy(array).copy()
        for array in arrays
        if array is not None and array.GetNumberOfComponents() == 1
    }
