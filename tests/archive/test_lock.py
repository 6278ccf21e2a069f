import json
import subprocess
import sys
import time

import pytest

from raydent import RaydentError
from raydent.archive.lock import Lock


def test_a_second_run_is_refused_until_the_first_ends(tmp_path):
    with Lock(str(tmp_path)) as first, pytest.raises(RaydentError, match="Another run"):
        Lock(str(tmp_path))
    assert Lock(str(tmp_path)).number == first.number + 1


def test_a_dead_runs_lock_clears_at_once(tmp_path):
    program = f"import os; from raydent.archive.lock import Lock; Lock({str(tmp_path)!r}); os._exit(0)"
    subprocess.run([sys.executable, "-c", program], check=True)
    assert Lock(str(tmp_path)).number == 2


def test_another_machines_lock_holds_until_its_lease_ends(tmp_path):
    holder = {"host": "elsewhere", "pid": 1, "started": 0}
    (tmp_path / "000004").write_text(json.dumps(holder | {"until": time.time() + 60}))
    with pytest.raises(RaydentError, match=r"on elsewhere.*clears by itself"):
        Lock(str(tmp_path))
    (tmp_path / "000004").write_text(json.dumps(holder | {"until": time.time() - 1}))
    assert Lock(str(tmp_path)).number == 5


def test_a_run_that_was_succeeded_knows_it_and_leaves_the_new_lock_alone(tmp_path):
    with Lock(str(tmp_path)) as stalled:
        stalled._extend(until=0)
        successor = Lock(str(tmp_path))
        with pytest.raises(RaydentError, match="lost its lock"):
            stalled.check()
    successor.check()
