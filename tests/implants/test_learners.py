import json

import numpy as np
import pyarrow as pa
import pytest
import torch

from raydent.implants.networks.windows import View
from raydent.implants.training.augment import Augmentation, augment
from raydent.implants.training.dataset_rows import SCHEMA, Sample, read_samples, training_rows
from raydent.implants.training.learners import IRDLearner, MSPENetLearner
from raydent.implants.volume import Axis
from raydent.training import optimisers
from tests.implants.phantom_scans import clean_slices, jaw_of, off_axis_mm, scanned

LEARNERS = [MSPENetLearner, IRDLearner]


def rows_of(axes):
    return pa.Table.from_pylist(training_rows(clean_slices(), axes), SCHEMA)


def learner_of(kind, preset="compact"):
    return kind(kind.job_type(network="any", **kind.presets[preset]()))


def test_an_axis_is_a_target_in_its_own_jaw_whatever_its_sign():
    slices, axes = clean_slices(), scanned()[1]
    for axis in axes:
        for index, sample in enumerate(read_samples(rows_of([Axis("1", axis.point, -axis.direction)]))):
            assert np.array_equal(sample.image, slices.images[index])
            on_axis = (
                axis.point + axis.direction * (slices.origins[index] - axis.point)[2] / axis.direction[2]
            )
            assert len(sample.sites_px) == (1 <= slices.bite.depth_mm(on_axis, jaw_of(axis)) <= 13)
            assert all(off_axis_mm(point, axis) < 1e-3 for point in slices.to_patient(index, sample.sites_px))


def test_a_point_with_no_direction_goes_straight_through_the_slices():
    samples = read_samples(rows_of([Axis("1", scanned()[1][0].point, None)]))
    sites_px = np.concatenate([sample.sites_px for sample in samples])
    assert len(sites_px) >= 7
    assert np.ptp(sites_px, axis=0).max() < 1e-3


def test_a_scan_without_sites_still_gives_samples():
    assert rows_of([])["sites_px"].to_pylist() == [[]] * len(clean_slices().images)


@pytest.mark.parametrize("mixing", [{}, {"mosaic_share": 1}, {"mixup_share": 1}, {"small_field_share": 1}])
def test_augmentation_carries_each_site_with_its_pixels(mixing):
    site_px = np.array([130.3, 161.8])
    rows, columns = np.indices((300, 300))
    image = 64 + 190 * np.exp(-((columns - site_px[0]) ** 2 + (rows - site_px[1]) ** 2) / 18)
    samples = [Sample(np.rint(image).astype(np.uint8), np.array([150, 150]), site_px[None])] * 30
    settings = Augmentation(turn_deg=30, on_site_share=0.5, upside_down_share=0.5, **mixing)
    crops = augment(samples, View(pixel_mm=0.5, size_px=64, crop_px=64), settings, np.random.default_rng(0))
    peaks = [crop.pixels[round(row), round(column)] for crop in crops for column, row in crop.sites_px]
    assert len(peaks) >= 20
    assert min(peaks) > (0.2 if "mixup_share" in mixing else 1.7)
    assert all(len(crop.sites_px) for crop in crops if crop.pixels.max() > 1.95)


@pytest.mark.parametrize("kind", LEARNERS)
def test_steps_reach_every_parameter_and_lower_the_loss(kind):
    torch.manual_seed(0)
    learner, rows = learner_of(kind), rows_of(scanned()[1])[::4]
    network, batch, losses = learner.build(), learner.augment(rows, np.random.default_rng(0)), []
    optimiser, schedule = optimisers.build(network, learner.job.optimiser, steps=25)
    for _ in range(25):
        optimiser.zero_grad()
        losses.append(learner.loss(network, batch))
        losses[-1].backward()
        optimiser.step()
        schedule.step()
    assert all(one.grad is not None for one in network.parameters())
    assert losses[-1] < 0.8 * losses[0]
    outcomes = learner.validate(network.eval(), rows)
    assert [outcome["sites"] for outcome in outcomes] == [1] * len(rows)
    assert 0 <= learner.metrics(outcomes)[learner.objective] <= 1
    assert 0 < json.loads(json.dumps(learner.calibrate(outcomes)))["threshold"] < 1


def test_the_threshold_is_the_score_with_the_best_f1():
    outcomes = [{"sites": 3, "scores": [0.9, 0.2, 0.6, 0.7, 0.3], "near": [True, False, True, False, False]}]
    assert learner_of(MSPENetLearner).calibrate(outcomes) == {"threshold": 0.6}


def test_the_papers_rate_falls_tenfold_at_epochs_60_and_100():
    settings = learner_of(MSPENetLearner, "paper").job.optimiser
    optimiser, schedule = optimisers.build(torch.nn.Linear(1, 1), settings, steps=140)
    rates = []
    for _ in range(140):
        rates.append(optimiser.param_groups[0]["lr"])
        optimiser.step()
        schedule.step()
    assert rates == pytest.approx([5e-4] * 60 + [5e-5] * 40 + [5e-6] * 40)
