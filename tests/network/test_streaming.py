import numpy as np
import pytest

import bnsp_dask as bnsp
from bnsp_dask.network import memory, records
from bnsp_dask.network.tasks import NetworkTasks
from bnsp_dask.storage.variables import CHUNKS
from tests.cohorts import ids, participants, symmetric


@pytest.mark.parametrize(("subjects", "trait"), [(30, "own"), (90, "own"), (120, "shared")])
def test_tiles_prepare_what_one_task_does(subjects, trait, rng, tmp_path, monkeypatch):
    """With gaps, a whole block of constant edges, a wild weight, and families."""
    monkeypatch.setitem(CHUNKS, "edge", 8)
    family, weights = np.arange(subjects) // 2, rng.normal(size=(subjects, 45)) * np.arange(1, 46)
    weights[:, 8:17], weights[3, 20], weights[5, 30] = 1, np.nan, 750
    shared = rng.normal(size=subjects)[family]
    table = participants(rng, subjects).assign(family_id=family, shared=shared)
    table["own"] = shared + 1.5 * rng.normal(size=subjects)
    cohort = bnsp.ingest_connectomes(
        symmetric(weights), table, tmp_path / "c", subjects=ids(subjects)
    )
    prepared = []

    def keep(tasks, edges):
        prepared.append(records.load_regression(tasks.draft, tasks.likelihood))
        raise InterruptedError

    monkeypatch.setattr(NetworkTasks, "lay_out_effects", keep)
    for most in (np.inf, 0):
        monkeypatch.setattr(memory, "MOST_HELD", most)
        with pytest.raises(InterruptedError):
            bnsp.fit_network(cohort, trait, tmp_path / str(most), adjust="age,site")
    whole, tiled = prepared
    assert whole.scan_noise.max() > 1
    assert (len(whole.subjects.response) < subjects) == (trait == "shared")
    np.testing.assert_array_equal(tiled.weights, whole.weights)
    for name in ("edge_scales", "scan_noise", "variance_shares"):
        np.testing.assert_allclose(getattr(tiled, name), getattr(whole, name), rtol=1e-4)
    for name in ("squares", "root", "slopes"):
        pair = (getattr(each.rotation, name) for each in prepared)
        np.testing.assert_allclose(*pair, rtol=1e-3, atol=1e-6)
    products = (each.rotation.axes @ each.rotation.design.T for each in prepared)
    np.testing.assert_allclose(*products, atol=1e-3)
