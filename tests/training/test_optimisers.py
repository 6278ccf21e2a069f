import pytest
import torch
from pytorch_optimizer import Lookahead

from raydent import UsageError
from raydent.pipelines.train.job_files import checked, load_job
from raydent.training import optimisers

NETWORKS = ["tpnet", "mspenet", "ird"]


@pytest.mark.parametrize(
    ("network", "preset", "expected"),
    [
        ("tpnet", "paper", ("adam", 1e-5, 0, "constant", 5, 0.5)),
        ("tpnet", "compact", ("soap", 0.015, 0.03, "cosine", 5, 0.5)),
        ("mspenet", "paper", ("adam", 5e-4, 0, "steps", None, 0.5)),
        ("mspenet", "compact", ("soap", 4e-3, 0.05, "cosine", None, 0.5)),
        ("ird", "paper", ("sgd", 0.01, 5e-4, "cosine", None, 0.5)),
        ("ird", "compact", ("adam", 4e-3, 0.05, "cosine", None, 0.5)),
    ],
)
def test_each_preset_keeps_its_optimiser(network, preset, expected):
    job = checked({"network": network, "preset": preset}, "the job")
    assert tuple(job.optimiser.model_dump().values()) == expected


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("lookahead_steps", [None, 3])
def test_every_network_takes_the_same_keys(network, lookahead_steps):
    section = {"method": "sgd", "schedule": "steps", "weight_decay": 0.1, "lookahead_steps": lookahead_steps}
    job = checked({"network": network, "optimiser": section}, "the job")
    optimiser, _ = optimisers.build(torch.nn.Linear(2, 1), job.optimiser, steps=10)
    assert type(optimiser) is (Lookahead if lookahead_steps else torch.optim.SGD)
    assert [group["weight_decay"] for group in optimiser.param_groups] == [0.1, 0]


def test_the_earlier_name_of_method_works_in_files_and_overrides(tmp_path):
    path = tmp_path / "job.yaml"
    path.write_text("network: tpnet\noptimiser: {base: sgd}")
    assert load_job(str(path), {}).optimiser.method == "sgd"
    for key in ("optimiser.base", "optimiser.method"):
        assert load_job(str(path), {key: "adam"}).optimiser.method == "adam"
    path.write_text("network: tpnet\noptimiser: {base: sgd, method: adam}")
    with pytest.raises(UsageError, match=r"optimiser\.method is set twice"):
        load_job(str(path), {})
