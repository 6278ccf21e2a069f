"""CBCT files to volumes in patient coordinates. `docs/cbct-files.md` says what is done with each oddity.

Paths are local. A file that cannot be read raises `ScanError`, whose message gives the file's base
name and nothing else from it but sizes.
"""

from raydent.implants.reading.dicom.finding import Found, Series, find_volumes
from raydent.implants.reading.dicom.series import read_series
from raydent.implants.reading.dicom.writing import write_dicom
from raydent.implants.reading.dispatch import read_volume
from raydent.implants.reading.pictures import read_pictures
from raydent.implants.reading.volume_files import read_volume_file

__all__ = [
    "Found",
    "Series",
    "find_volumes",
    "read_pictures",
    "read_series",
    "read_volume",
    "read_volume_file",
    "write_dicom",
]
