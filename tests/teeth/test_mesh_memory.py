"""A small file that claims or inflates to gigabytes is refused before the memory is taken."""

import json
import struct
import subprocess
import sys
import zlib
from base64 import b64encode
from pathlib import Path

import pytest

BLOCK_BYTES = 1 << 20
LEGACY = b"# vtk DataFile Version 4.2\nx\nASCII\nDATASET POLYDATA\nPOINTS 3 float\n0 0 0 9 0 0 0 9 0\n"
PLY = b"ply\nformat binary_little_endian 1.0\nelement vertex %d\nproperty char x\nproperty char y\nproperty char z\n"

# The child's own peak is VmHWM. Its `ru_maxrss` would start from that of the process that started it.
CHILD = """
import json, pathlib, re, resource, sys
from raydent.errors import ScanError
from raydent.teeth.reading.formats import read_mesh

resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
outcomes = {}
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    try:
        read_mesh(path)
        reason = None
    except ScanError as error:
        reason = error.reason
    peak_kb = int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
    outcomes[path.name] = (reason, peak_kb / 1000)
print(json.dumps(outcomes))
"""


def compressed_zeros(megabytes):
    """The header and the blocks of one of VTK's compressed arrays."""
    block = zlib.compress(bytes(BLOCK_BYTES), 9)
    return struct.pack(
        f"<{3 + megabytes}I", megabytes, BLOCK_BYTES, 0, *[len(block)] * megabytes
    ), block * megabytes


def vtp(pieces, appended=b"", fields=""):
    start = '<VTKFile type="PolyData" byte_order="LittleEndian" compressor="vtkZLibDataCompressor">'
    xml = f"{start}<PolyData>{fields}{pieces}</PolyData>"
    return xml.encode() + b'<AppendedData encoding="raw">_' + appended + b"</AppendedData></VTKFile>"


def array(name, kind="Float64", components=1, more=""):
    return (
        f'<DataArray Name="{name}" type="{kind}" NumberOfComponents="{components}" {more} '
        'format="appended" offset="0"/>'
    )


def piece(points, arrays=""):
    return (
        f'<Piece NumberOfPoints="{points}"><PointData>{arrays}</PointData>'
        f"<Points>{array('Points', components=3)}</Points></Piece>"
    )


def one_polygon(connectivity):
    return (
        '<Piece NumberOfPoints="3" NumberOfPolys="1"><Points>'
        '<DataArray type="Float32" NumberOfComponents="3" format="ascii">0 0 0 9 0 0 0 9 0</DataArray></Points>'
        f'<Polys>{connectivity}<DataArray Name="offsets" type="Int64" format="ascii">280000000</DataArray>'
        "</Polys></Piece>"
    )


def inflating_files():
    header, blocks = compressed_zeros(2200)
    large = header + blocks
    small = b"".join(compressed_zeros(24))
    inline = (b64encode(header) + b64encode(blocks)).decode()
    corners = 2_000_000
    return {
        "wide-array.vtp": vtp(piece(19_000_000, array("wide", components=12)), large),
        "arrays-that-share-data.vtp": vtp(
            piece(10**6, "".join(array(n, components=3) for n in range(99))), small
        ),
        "pieces-that-share-data.vtp": vtp(piece(10**6) * 19, small),
        "field.vtp": vtp(
            piece(3), large, "<FieldData>" + array("f", more='NumberOfTuples="280000000"') + "</FieldData>"
        ),
        "long-polygon.vtp": vtp(one_polygon(array("connectivity", "Int64")), large),
        "long-polygon-inline.vtp": vtp(
            one_polygon(f'<DataArray Name="connectivity" type="Int64" format="binary">{inline}</DataArray>')
        ),
        "long-list.vtk": LEGACY + b"polygons 1 600000000\n3 0 1 2\n",
        "many-arrays.vtk": LEGACY + b"FIELD data 300000000\n",
        "many-strings.vtk": LEGACY + b"FIELD data 1\nnames 7 10000000 string\n",
        "many-values-for-a-long-polygon.ply": PLY % 3
        + b"element face 1\nproperty list int uchar vertex_indices\n"
        + b"".join(b"property double p%d\n" % number for number in range(150))
        + b"end_header\n"
        + bytes(9)
        + struct.pack("<i", corners)
        + bytes(corners + 8 * 150),
    }


def short_files():
    many = 19_000_000
    return {
        "short.ply": PLY % many + b"property double p\n" * 50 + b"end_header\n" + bytes(99),
        "short.off": b"OFF\n%d %d 0\n0 0 0\n" % (many, many),
        "short.stl": bytes(80) + struct.pack("<I", many) + bytes(50),
        "high-index.obj": b"v 0 0 0\nv 9 0 0\nv 0 9 0\nf 1 2 300000000",
    }


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux's record of peak memory")
def test_false_claims_are_refused_in_little_memory(tmp_path):
    reasons = {}
    for files, reason in ((inflating_files(), "too_large"), (short_files(), "unreadable")):
        for name, content in files.items():
            assert len(content) < 4_000_000
            (tmp_path / name).write_bytes(content)
            reasons[name] = reason
    outcomes = json.loads(subprocess.check_output([sys.executable, "-c", CHILD, tmp_path]))
    assert {name: reason for name, (reason, _) in outcomes.items()} == reasons
    assert max(peak_mb for _, peak_mb in outcomes.values()) < 500, outcomes
