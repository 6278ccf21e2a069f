import sys
from dataclasses import replace

import pytest
import torch

from raydent import RaydentError
from raydent.training import dataset, folder
from tests.training.tiny import fit, fit_as_worker, tiny_run


def test_two_ddp_workers_end_with_equal_weights_and_a_lower_loss(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    run = tiny_run(tmp_path, "epochs=20", "validate_every=20", "workers=2")
    torch.multiprocessing.spawn(fit_as_worker, (run, tmp_path), nprocs=2)
    first, second = (torch.load(tmp_path / f"worker{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    losses = [record["loss"] for record in first["history"]]
    assert sum(losses[-3:]) < 0.8 * sum(losses[:3])
    assert first["validated"] == 3 * 14  # three shards do not divide between two workers


# SOAP's eigenvectors come back in another memory layout, which changes the rounding of its products.
@pytest.mark.parametrize(("method", "within"), [("adam", 0), ("soap", 2e-3)])
def test_a_resumed_run_ends_with_the_same_weights(tmp_path, method, within):
    class KilledError(Exception):
        pass

    def kill(step, _):
        if step == 10:
            raise KilledError

    undisturbed = fit(tiny_run(tmp_path / "a", "epochs=4", f"optimiser.method={method}"))
    run = tiny_run(tmp_path / "b", "epochs=4", f"optimiser.method={method}")
    with pytest.raises(KilledError):
        fit(run, kill)
    steps = []
    resumed = fit(run, lambda step, _: steps.append(step))
    assert steps == list(range(9, 17))
    torch.testing.assert_close(
        resumed.network.state_dict(), undisturbed.network.state_dict(), rtol=0, atol=within
    )
    losses = [[record["loss"] for record in trainer.history] for trainer in (resumed, undisturbed)]
    assert losses[0] == pytest.approx(losses[1], rel=within)


def test_divergence_is_an_error_and_writes_no_model(tmp_path):
    with pytest.raises(RaydentError, match="diverged"):
        fit(tiny_run(tmp_path, "epochs=2", "optimiser.method=adam", "optimiser.learning_rate=1e30"))
    assert not (tmp_path / "model/model.json").exists()


def test_a_model_knows_its_scans_and_those_of_the_model_that_it_started_from(tmp_path):
    run = tiny_run(tmp_path, "epochs=1", "max_steps_per_epoch=1")
    first = replace(run, split=dataset.Split(run.split.train[:1], run.split.validation[:1]))
    fit(first)
    assert folder.describe(first.output).fingerprints == ["scan0", "scan4"]
    second = replace(
        run,
        job=run.job.model_copy(update={"start_from": first.output}),
        split=dataset.Split(run.split.train[1:2], run.split.validation[:1]),
        output=str(tmp_path / "second"),
    )
    fit(second)
    assert folder.describe(second.output).fingerprints == ["scan0", "scan1", "scan4"]
    assert len(folder.describe(second.output).patients) == 3
