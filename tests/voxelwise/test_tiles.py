"""Large cohorts: narrow tiles, and families that flip in groups."""

from collections import Counter

import numpy as np
import pytest
import xarray as xr

import bnsp_dask as bnsp
from bnsp_dask.cohort import values as cohort_values
from bnsp_dask.voxelwise.scores import MOST_GROUPS
from bnsp_dask.voxelwise.sums import make_regressors
from bnsp_dask.voxelwise.term_model import TermModel
from bnsp_dask.voxelwise.term_test import Effort, term_pvalue
from tests.voxelwise.whole import score_test


def test_narrow_tiles_give_the_same_maps_and_more_terms_read_no_more(
    image_cohort, tmp_path, monkeypatch
):
    names, options = ["pip", "qvalue", "z_score", "effect_mean"], {"weigh_scans": False}
    wide = bnsp.fit_voxelwise(image_cohort, "age,site", tmp_path / "wide", **options)[names]
    read, reads = cohort_values.read_points, []

    def counted(store, name, voxels, points):
        reads.append((points.start, points.stop))
        return read(store, name, voxels, points)

    monkeypatch.setattr(cohort_values, "_IN_A_TILE", 1)
    monkeypatch.setattr(cohort_values, "read_points", counted)
    narrow = bnsp.fit_voxelwise(image_cohort, "age,site", tmp_path / "narrow", **options)[names]
    xr.testing.assert_allclose(narrow.load(), wide.load(), rtol=0.01, atol=1e-3)
    assert {stop - start for start, stop in reads} == {512, 4896 % 512}
    few, reads[:] = Counter(reads), []
    bnsp.fit_voxelwise(image_cohort, "age,site,snp*", tmp_path / "more", **options)
    assert Counter(reads) == few
    assert min(few.values()) == 5  # four passes, and a sample for the zeros


def model_of(term, voxels):
    regressors = make_regressors(term[:, None], [1], np.zeros((len(term), 0)))
    return TermModel.of(regressors, 0, [], np.zeros((2, voxels)))


@pytest.mark.parametrize("shuffled", [False, True])
def test_the_observed_map_is_the_correlation_and_null_maps_have_unit_variance(shuffled, rng):
    term, values = rng.normal(size=1000), rng.normal(size=(1000, 30))
    term[0] += 70 * shuffled
    values[:, 0] += term
    batches = score_test(model_of(term, 30), values).batches(511, rng, shuffled)
    z = np.hstack([batch.z[..., 0] for batch in batches])
    np.testing.assert_allclose(z[:, 0], np.corrcoef(term, values.T)[0, 1:] * 999**0.5, atol=1e-3)
    if not shuffled:  # the effect must not widen its voxel's null maps
        assert z[1:, 1:].var() == pytest.approx(1, abs=0.08)
        assert z[0, 1:].var() < 1


@pytest.mark.slow
@pytest.mark.parametrize("carriers", [3, 12, 60, 400])
def test_the_level_holds_in_groups_and_an_effect_is_found(carriers):
    term, found = 1.0 * (np.arange(4 * MOST_GROUPS) % 2 == 0), []
    term[2 * carriers :] = 0
    scale = 1 + 2 * np.outer(term, np.arange(40) < 10) * (carriers > 5)  # a few are permuted
    model, effort = model_of(term, 40), Effort(191, 0.1, 0.1, 5)
    for rng in map(np.random.default_rng, range(400)):
        values = rng.standard_t(6, (len(term), 40)) * scale
        found.append(term_pvalue(score_test(model, values), [], effort, rng) <= 0.1)
    assert np.mean(found) == pytest.approx(0.1, abs=3 * np.sqrt(0.09 / 400))
    values[:, 20:] += 7 * term[:, None] / carriers**0.5
    assert term_pvalue(score_test(model, values), [], effort, rng) <= 0.05


def test_one_wild_value_in_a_term_does_not_hide_the_effect_of_the_rest(rng):
    term = np.append(70, rng.normal(size=3999))
    values = rng.normal(size=(4000, 40))
    values[1:, :8] += 0.13 * term[1:, None]
    model = model_of(term, 40)
    assert model.families < 5
    assert term_pvalue(score_test(model, values), [], Effort(511, 0.01, 0.1, 5), rng) <= 0.01
