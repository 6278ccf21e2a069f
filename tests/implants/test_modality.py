import pytest

from raydent.archive.listing import File
from raydent.implants.modality import CBCT


def grouped(names):
    sources = CBCT.group("p", [File(f"p/{name}", 1, "") for name in names.split()])
    return [(source.format, " ".join(file.name for file in source.all_files)) for source in sources]


@pytest.mark.parametrize(
    "data", ["a.dat", "A.IMG", "a", "a.raw.gz", "a.txt", "a.dat.gz", "voxels.bin", "voxels.raw"]
)
@pytest.mark.parametrize("header", ["a.nhdr", "a.mhd"])
def test_a_data_file_of_any_name_goes_with_its_header_and_is_not_dicom(header, data):
    assert grouped(f"{header} {data} report.pdf") == [("volume", f"{header} {data}")]


def test_each_header_takes_its_own_data_file():
    assert grouped("a.nhdr a.dat a.txt a.dcm b.nhdr b.dat IM1") == [
        ("volume", "a.nhdr a.dat"),
        ("volume", "b.nhdr b.dat"),
        ("dicom", "a.dcm IM1"),
    ]


def test_files_that_may_be_data_or_dicom_are_tried_as_both():
    assert grouped("a.nhdr voxels IM1") == [("volume", "a.nhdr voxels IM1"), ("dicom", "voxels IM1")]


def test_a_mask_brings_its_data_file():
    assert grouped("a.nii a_mask.nhdr a_mask.dat") == [("volume", "a.nii a_mask.dat a_mask.nhdr")]
