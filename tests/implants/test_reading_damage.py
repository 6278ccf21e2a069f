import errno
import json
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from raydent.errors import Reason
from raydent.implants.reading import read_volume
from tests.implants.damaging import WRITERS
from tests.implants.dicom_files import PATIENT, save, slices
from tests.implants.volume_checks import refusal

COPIES = 20


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    command = [
        sys.executable,
        "-m",
        "tests.implants.damaging",
        tmp_path_factory.mktemp("damaged"),
        str(COPIES),
    ]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=300)


def test_no_copy_crashes_raises_anything_else_or_prints(run):
    assert (run.returncode, run.stderr) == (0, "")
    assert list(json.loads(run.stdout)) == list(WRITERS)


@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_copy_never_passes_for_sound(run, name):
    assert set(json.loads(run.stdout)[name]["truncated"]) <= {"refused", "flagged", "same"}


@pytest.mark.parametrize("name", ["a.nii.gz", "zipped.nrrd", "zipped.mha", "a.png"])
def test_a_checksum_is_heeded(run, name):
    assert "changed" not in json.loads(run.stdout)[name]["corrupted"]


@pytest.mark.parametrize("name", [name for name in WRITERS if "dicom" in name and "enhanced" not in name])
def test_one_corrupted_slice_never_moves_the_series(run, name):
    assert "moved" not in json.loads(run.stdout)[name]["corrupted"]


@pytest.mark.parametrize("field", [b"1.2.3.4\0", b"0.25000000"], ids=["warns", "raises"])
def test_a_name_in_the_wrong_tag_is_never_quoted(tmp_path, capfd, caplog, recwarn, field):
    for path in save(slices(Modality="MR"), tmp_path):
        path.write_bytes(path.read_bytes().replace(field, PATIENT.encode()[: len(field)]))
    message = refusal(Reason.UNREADABLE if field.startswith(b"0") else Reason.NOT_CBCT, read_volume, tmp_path)
    assert PATIENT[:5] not in message
    assert (capfd.readouterr(), caplog.text, recwarn.list) == (("", ""), "", [])


def test_a_fault_of_the_disk_does_not_count_against_the_scan(tmp_path, monkeypatch):
    save(slices(), tmp_path)
    monkeypatch.setattr("pydicom.dcmread", Mock(side_effect=OSError(errno.EIO, "unused")))
    assert "Input/output error" in refusal(Reason.UNAVAILABLE, read_volume, tmp_path)
