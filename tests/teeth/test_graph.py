import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree

from raydent.teeth.tpnet import graph, kernels


@pytest.mark.parametrize(
    ("clouds", "points", "channels", "k"), [(3, 50, 3, 5), (2, 1100, 16, 20), (70, 128, 8, 10), (1, 9, 2, 9)]
)
@pytest.mark.parametrize("with_kernels", [True, False])
def test_neighbours_are_those_of_a_kd_tree(clouds, points, channels, k, with_kernels, monkeypatch):
    monkeypatch.setattr(graph, "_has_kernels", lambda _: with_kernels)
    features = np.random.default_rng(0).normal(size=(clouds, points, channels))
    found = graph.nearest(torch.from_numpy(features), k).numpy()
    expected = [KDTree(cloud).query(cloud, k)[1] for cloud in features]
    assert np.array_equal(np.sort(found), np.sort(expected))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(1, 400), st.integers(1, 40), st.sampled_from([1, 3, 1000]), st.integers(0, 99))
def test_selection_takes_the_smallest_whatever_the_ties(columns, k, distinct, seed):
    k = min(k, columns)
    scores = np.random.default_rng(seed).integers(0, distinct, (4, columns)).astype(np.float32)
    chosen = np.empty((4, k), np.int32)
    kernels.select_smallest(scores, chosen)
    assert all(len(set(row)) == k for row in chosen)
    assert np.array_equal(np.sort(np.take_along_axis(scores, chosen, 1)), np.sort(scores)[:, :k])


def test_a_diverged_network_gets_indices_in_range():
    features = torch.randn(2, 100, 4)
    features[0, ::2] = features[1] = torch.nan
    found = graph.nearest(features, 8)
    assert 0 <= found.min() <= found.max() < 100


def test_mixed_precision_changes_no_neighbour_and_reduces_in_float32(monkeypatch):
    monkeypatch.setattr(graph, "_has_kernels", lambda _: False)
    reduce, dtypes = graph.functional.embedding_bag, []

    def recording(bags, table, mode):
        dtypes.append(table.dtype)
        return reduce(bags, table, mode=mode)

    monkeypatch.setattr(graph.functional, "embedding_bag", recording)
    points = np.random.default_rng(0).normal(size=(500, 3)).astype(np.float32)
    with torch.autocast("cpu", torch.bfloat16):
        found = graph.nearest(torch.from_numpy(points)[None], 10)
        maxima = graph.neighbour_max(torch.ones(1, 500, 4, dtype=torch.bfloat16), found)
    assert np.array_equal(np.sort(found[0]), np.sort(KDTree(points).query(points, 10)[1]))
    assert (dtypes, maxima.dtype) == ([torch.float32], torch.bfloat16)
