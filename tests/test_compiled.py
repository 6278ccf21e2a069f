import os
import subprocess
import sys

PROGRAM = """
from raydent.compiled import kernel

@kernel()
def double(number):
    return 2 * number

print(double(2), sum(double.stats.cache_hits.values()))
"""


def test_a_kernel_is_cached_where_neither_the_install_nor_home_can_be_written(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (blocked := tmp_path / "__pycache__").touch()  # a file in a folder's place stops even root
    (tmp_path / "tmp").mkdir()
    places = {"HOME": blocked, "XDG_CACHE_HOME": blocked, "TMPDIR": tmp_path / "tmp", "NUMBA_CACHE_DIR": ""}
    runs = [
        subprocess.check_output([sys.executable, tmp_path / "program.py"], env=os.environ | places, text=True)
        for _ in range(2)
    ]
    assert runs == ["4 0\n", "4 1\n"]
