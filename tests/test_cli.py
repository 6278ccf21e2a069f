import inspect
import re
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import raydent
from raydent import Reason, cli


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["annotate"], "ARCHIVE"),
        (["annotate", "absent", "results"], "absent does not exist"),
        (["annotate", "a", "b", "--unit", "feet"], "unit must be one of"),
        (["annotate", "a", "b", "--no-such-option"], "--no-such-option"),
        (["evaluate", "absent", "absent.csv"], "absent.csv do not exist"),
        (["train", "jobs/tpnet-paper.yaml"], "needs a dataset"),
        (["train", "jobs/tpnet-paper.yaml", "epoch=3"], "did you mean epochs"),
        (["train", "jobs/tune-backbone.yaml"], "raydent tune"),
        (["tune", "jobs/tpnet-paper.yaml"], "search space is empty"),
        (["export", "absent", "out", "--format", "xls"], "xls"),
        (["polish"], "polish"),
    ],
)
def test_a_wrong_call_exits_with_2_and_says_why(arguments, cause, capsys):
    assert cli.run(arguments) == 2
    assert cause in capsys.readouterr().err


def test_arguments_arrive_as_typed():
    _, bound, _ = cli.app.parse_args(
        ["prepare", "s3://b/a", "007", "d", "--axes", "-y,x,z", "--spacing", "0.3"]
    )
    assert (bound.args, bound.kwargs) == (("s3://b/a", "007", "d"), {"axes": "-y,x,z", "spacing": "0.3"})


@pytest.mark.parametrize(
    "command", ["annotate", "evaluate", "export", "prepare", "train", "tune", "phantoms"]
)
def test_each_command_is_a_function_with_the_same_options(command, capsys):
    assert cli.run([command, "--help"]) == 0
    shown = capsys.readouterr().out
    for name, parameter in inspect.signature(getattr(raydent, command)).parameters.items():
        assert parameter.kind is not parameter.KEYWORD_ONLY or f"--{name.replace('_', '-')}" in shown


def test_help_imports_nothing_heavy_and_one_scan_needs_no_ray(arches):
    program = f"""
import sys, raydent.cli
print(sorted({{'numpy', 'ray'}} & set(sys.modules)))
raydent.estimate_poses({str(arches / "mouth-7-0000/upper.ply")!r})
print('ray' in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["[]", "False"]


def test_annotating_one_scan_starts_no_ray_and_gives_the_same_poses(arches, tmp_path, monkeypatch):
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started"))
    raydent.annotate(scan := arches / "mouth-7-0000/upper.ply", tmp_path)
    published, alone = pq.read_table(tmp_path / "teeth.parquet"), raydent.estimate_poses(scan)
    assert published["x"].to_pylist() == pytest.approx(alone["x"].to_pylist(), abs=0.01)


def test_the_docs_list_every_reason():
    rows = re.findall(
        r"^\| `(\w+)` \| (failed|skipped) \|", Path("docs/reasons.md").read_text(), re.MULTILINE
    )
    assert dict(rows) == {reason.value: reason.status for reason in Reason}
