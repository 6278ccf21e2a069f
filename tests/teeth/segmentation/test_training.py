"""The segmenter's rows, their augmentation, and its learner."""

import json

import numpy as np
import pyarrow as pa
import pytest
import torch

from raydent.stages.stage import STARTERS
from raydent.teeth.phantoms import make_arch
from raydent.teeth.segmentation.inference.confidence import Calibration
from raydent.teeth.segmentation.network import Sizes
from raydent.teeth.segmentation.slots import FDI_OF_SLOT, slot_of
from raydent.teeth.segmentation.training import dataset_rows, dentition
from raydent.teeth.segmentation.training.batches import training_batch
from raydent.teeth.segmentation.training.job import Augmentation, SegmenterJob
from raydent.teeth.segmentation.training.learner import SegmenterLearner
from raydent.teeth.tpnet import graph
from raydent.training import folder, optimisers

TINY = Sizes(finder_widths=(8, 8, 16), widths=(8, 16, 16, 16), blocks=1)


def labelled(jaw, rings=6):
    arch = make_arch(jaw, np.random.default_rng(5), rings=rings, missing_share=0)
    return arch.mesh.vertices, arch.mesh.faces, arch.labels[arch.mesh.faces[:, 0]]


def table_of(*meshes, **options):
    rows = [row for mesh in meshes for row in dataset_rows.training_rows(*mesh, **options)]
    return pa.Table.from_pylist(rows, dataset_rows.SCHEMA)


@pytest.fixture(scope="module")
def rows():
    return table_of(labelled("upper"), labelled("lower"))


def test_a_row_is_upright_and_wound_outwards_even_from_an_inside_out_mesh():
    vertices, faces, labels = labelled("upper")
    (arch,) = dataset_rows.decode(table_of((vertices, faces[:, ::-1], labels)))
    centres = arch.centres()
    assert centres[slot_of(17), 0] < -15 < 15 < centres[slot_of(27), 0]
    assert centres[slot_of(11), 1] > 10
    assert centres[dataset_rows.GUM, 2] < -4


def test_a_dense_mesh_is_simplified_and_keeps_its_crowns_areas():
    areas = []
    for rings in (22, 50):
        (arch,) = dataset_rows.decode(table_of(labelled("upper", rings)))
        assert len(arch.faces) < 45_000
        areas.append(np.bincount(arch.slots, arch.triangles().areas)[arch.teeth])
    assert areas[1] == pytest.approx(areas[0], rel=0.05)


def test_both_jaws_make_two_rows_and_one_label_on_two_teeth_is_not_learned():
    upper, lower = labelled("upper"), labelled("lower")
    labels = np.concatenate([np.where(upper[2] == 11, 16, upper[2]), lower[2]])
    both = np.concatenate([upper[0], lower[0] + 200]), np.concatenate([upper[1], lower[1] + len(upper[0])])
    first, second = dataset_rows.decode(table_of((*both, labels)))
    assert set(FDI_OF_SLOT[first.teeth]) == set(upper[2]) - {0, 11, 16}
    assert set(FDI_OF_SLOT[second.teeth]) == set(lower[2]) - {0}


def test_mirroring_swaps_the_sides_numbers_and_closing_a_space_brings_its_neighbours_together(rows):
    arch = dataset_rows.decode(rows)[0]
    centres = arch.centres()
    assert dentition.mirrored(arch).centres()[slot_of(13)] == pytest.approx(centres[slot_of(23)] * [-1, 1, 1])
    closed = dentition.space_closed(arch, slot_of(24), np.random.default_rng(0))
    assert slot_of(24) not in closed.teeth
    assert closed.centres()[slot_of(23)] == pytest.approx(centres[slot_of(23)])
    assert np.linalg.norm(closed.centres()[slot_of(25)] - centres[slot_of(24)]) < 2


def test_every_mixture_of_changes_gives_a_finite_loss_in_which_every_weight_takes_part(rows):
    often = Augmentation(**{name: 0.6 for name in Augmentation.model_fields if name.endswith("_share")})
    learner = SegmenterLearner(SegmenterJob(network="segmenter", model=TINY, augment=often))
    network = learner.build()
    for seed in range(8):
        network.zero_grad()
        learner.loss(network, learner.augment(rows, np.random.default_rng(seed))).backward()
        assert all(weight.grad.isfinite().all() for weight in network.parameters())


def test_a_batch_with_no_teeth_can_be_learned_from(rows):
    gum = [arch.keeping(arch.slots == dataset_rows.GUM) for arch in dataset_rows.decode(rows)]
    learner = SegmenterLearner(SegmenterJob(network="segmenter", model=TINY))
    batch = training_batch(gum, learner.job.augment, np.random.default_rng(0))
    assert learner.loss(learner.build(), batch).isfinite()


def test_the_path_of_a_gpu_gives_the_same_loss_and_runs_in_half_precision(rows, monkeypatch):
    learner = SegmenterLearner(SegmenterJob(network="segmenter", model=TINY))
    network, batch = learner.build(), learner.augment(rows, np.random.default_rng(0))
    expected = learner.loss(network, batch).item()
    monkeypatch.setattr(graph, "_has_kernels", lambda _: False)
    assert learner.loss(network, batch).item() == pytest.approx(expected, rel=1e-5)
    with torch.autocast("cpu", torch.bfloat16):
        loss = learner.loss(network, batch)
    loss.backward()
    assert loss.dtype == torch.float32
    assert loss.item() == pytest.approx(expected, rel=0.02)


def test_the_loss_falls(rows):
    torch.manual_seed(0)
    learner = SegmenterLearner(SegmenterJob(network="segmenter", model=TINY))
    network, batch = learner.build(), learner.augment(rows, np.random.default_rng(0))
    optimiser, _ = optimisers.build(network, optimisers.Optimiser(learning_rate=0.01), steps=25)
    losses = []
    for _ in range(25):
        optimiser.zero_grad()
        loss = learner.loss(network, batch)
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    assert losses[-1] < 0.7 * losses[0]


def test_validation_tells_the_starter_from_an_untrained_network_and_calibrates_both(rows):
    torch.manual_seed(0)
    learner = SegmenterLearner(SegmenterJob(network="segmenter"))
    network, errors = learner.build().eval(), []
    for _ in range(2):
        outcomes = json.loads(json.dumps(learner.validate(network, rows.slice(1))))
        Calibration(**learner.calibrate(outcomes))
        errors.append(learner.metrics(outcomes)["error"])
        folder.load_weights(str(STARTERS / "segmentation"), network)
    assert errors[0] > 1.5
    assert errors[1] < 0.03
