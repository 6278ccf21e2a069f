import pytest

from tests.decisions.clinic import Clinic


@pytest.fixture
def clinic(in_process, tmp_path):
    return Clinic.annotated(tmp_path)
