import resource

import numpy as np
import psutil
import pytest

from raydent.archive.options import ReadOptions
from raydent.results.settings import Settings
from raydent.scans.chain import Chain
from raydent.scans.discovery import discover
from raydent.scans.isolation import Reader
from raydent.scans.models import with_digests
from raydent.scans.tasks import tasks_for
from tests import meshes

FORMS = {
    "binary.stl": {},
    "text.stl": {"kind": "stl_ascii"},
    "binary.ply": {},
    "text.ply": {"encoding": "ascii"},
    "a.obj": {},
    "a.off": {},
    "a.vtp": {},
    "binary.vtk": {},
    "text.vtk": {"binary": False},
}
COPIES = 25


@pytest.fixture(scope="module")
def answers():
    """Each file of a folder's error or row, by name, read under a 4 GB cap."""
    settings, reader = with_digests(Settings(archive="")), Reader(timeout_s=60)
    chain = Chain(settings)

    def answers(folder):
        archive, found = discover(str(folder)), {}
        for task in tasks_for(archive, ReadOptions()):
            if hasattr(psutil.Process, "rlimit"):
                psutil.Process(reader._child.pid).rlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
            [reading] = reader.read(archive.root, [task], chain.request)
            [scan] = map(chain.run, reading.scans)
            found[scan.name] = scan.error or scan.content.answers["poses"].rows["teeth"][0]
        return found

    yield answers
    reader.close()


@pytest.mark.parametrize("name", FORMS)
def test_a_damaged_copy_fails_or_is_flagged_or_was_not_harmed(tmp_path, answers, name):
    content = meshes.write(tmp_path / name, *meshes.crown(), **FORMS[name]).read_bytes()
    rng = np.random.default_rng(len(content))
    for copy in range(COPIES):
        (tmp_path / f"cut{copy}{name}").write_bytes(content[: rng.integers(len(content))])
        spoilt, start = bytearray(content), rng.integers(300 if copy % 2 else len(content))
        spoilt[start : start + 20] = rng.bytes(20)
        (tmp_path / f"spoilt{copy}{name}").write_bytes(spoilt)

    found = answers(tmp_path)
    clean = found.pop(name)
    assert len(found) == 2 * COPIES
    for copy, answer in found.items():
        if isinstance(answer, Exception):
            assert answer.reason.status == "failed" and answer.reason not in ("hung", "internal_error"), (
                copy,
                answer,
            )
        elif not answer["flags"]:
            # Without a checksum a few changed bytes cannot always be seen; they must then not matter.
            degrees, millimetres = meshes.apart(meshes.poses([answer]), meshes.poses([clean]))
            assert degrees[0] < 6 and millimetres[0] < 0.5, copy
    assert sum(isinstance(found[copy], Exception) for copy in found if copy.startswith("cut")) >= COPIES - 3
