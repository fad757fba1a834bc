import numpy as np
import pytest
from scipy import stats

from bnsp_dask.design.dependence import Nesting
from bnsp_dask.screening import calibration, products
from bnsp_dask.screening.peaks import clump
from bnsp_dask.screening.products import find_peaks
from bnsp_dask.screening.rows import Rows, centred


def rows_of(count, nesting=None, sample=None):
    return Rows.of(
        np.zeros((count, 0)), np.ones(count), nesting or Nesting.independent(count), sample
    )


def test_peaks_are_those_of_the_whole_product(rng, monkeypatch):
    monkeypatch.setattr(products, "_VARIANTS", 7)
    monkeypatch.setattr(products, "_VOXELS", 5)
    variants, voxels = (rows_of(30).unit(rng.normal(size=(n, 30)).astype("f4")) for n in (20, 33))
    strips = [(voxels[:12], np.arange(12)), (voxels[12:], np.arange(12, 33))]
    peaks, whole = find_peaks(variants, strips, 29), np.abs(variants @ voxels.T)
    np.testing.assert_array_equal(peaks.voxel, whole.argmax(axis=1))
    np.testing.assert_allclose(peaks.largest, whole.max(axis=1), rtol=1e-5)
    np.testing.assert_allclose(np.exp(peaks.log_total), ((1 - whole**2) ** -14.5).sum(1), rtol=1e-4)


@pytest.mark.parametrize("alleles", [6, 40, calibration.COMMON])
def test_tilted_null_variants_give_the_tail_of_plain_ones(alleles, rng):
    rows, count = rows_of(60), 3000
    voxels = rows.voxels(rng.exponential(size=(60, 8)) @ rng.random((8, 40)))
    strips, towards = [(voxels, np.arange(40))], voxels[rng.integers(40, size=count)]
    drawn = (calibration.draw_tilted(each, alleles, 59, 40, rng) for each in towards)
    counts, log_tilts = zip(*drawn, strict=True)
    unit = rows.unit(centred(np.array(counts, "f4")))
    peaks, own = find_peaks(unit, strips, 59), calibration.half_squares((unit * towards).sum(1), 59)
    log_weights = np.log(40 / count) + own - log_tilts - peaks.log_total
    assert np.exp(log_weights).sum() == pytest.approx(1, abs=0.15)
    curve = calibration.Curve.fit(peaks.largest, log_weights, calibration.unevenness(unit), 59)
    plain = rng.binomial(2, 0.5, (200_000, 60))
    if alleles != calibration.COMMON:
        plain = rng.multinomial(alleles, np.full(60, 1 / 60), len(plain))
    largest = find_peaks(rows.unit(centred(plain.astype("f4"))), strips).largest
    levels = np.array([0.5, 0.05, 1e-3])
    found = calibration.pvalues([curve], np.quantile(largest, 1 - levels), np.zeros(3), 59)
    np.testing.assert_allclose(found, levels, rtol=0.25)  # 200 reach the last: 3 sds, and ours


def test_visits_and_identical_twins_are_one_row_and_siblings_are_made_uncorrelated(rng):
    person = np.array([0, 0, 1, 2, 3, 4, *range(5, 100)])
    nesting = Nesting(person, np.array([0, 0, 1, 1, 2, 2, *range(3, 98)]))
    counts = rng.normal(size=(20_000, 100))
    counts[:, 2], counts[:, 4] = counts[:, 1], 0.5 * counts[:, 3] + 0.75**0.5 * counts[:, 4]
    rows = rows_of(101, nesting, counts)
    assert len(rows.basis) == 99
    np.testing.assert_allclose(np.cov(rows.of_people @ counts.T), np.eye(99), atol=0.05)
    kinship, residuals = np.corrcoef(counts.T[person]), rng.normal(size=101)
    kinship *= nesting.family[:, None] == nesting.family
    score = counts[0, person] @ np.linalg.solve(kinship + np.eye(101), residuals)
    assert (rows.of_people @ counts[0]) @ (rows.of_scans @ residuals) == pytest.approx(
        score, abs=0.1
    )


def test_normal_scores_keep_the_order_and_leave_a_gap_at_zero(rng):
    values = rng.lognormal(size=(40, 3))
    values[:5, 1], values[:, 2] = np.nan, 7
    first, second, constant = rows_of(40).voxels(values)
    scores = stats.norm.ppf((stats.rankdata(values[:, 0]) - 3 / 8) / 40.25)
    np.testing.assert_allclose(first, scores / np.linalg.norm(scores), atol=1e-6)
    np.testing.assert_allclose(second[:5], 0, atol=1e-6)
    assert stats.spearmanr(second[5:], values[5:, 1]).statistic == pytest.approx(1)
    assert not constant.any()


def test_a_clump_needs_linkage_nearness_and_one_chromosome():
    unit = np.array([[1, 0], [-0.8, 0.6], [0.1, 0.99], [1, 0], [1, 0]])
    lead = clump(unit, np.array([1, 1, 1, 1, 2]), np.array([0, 500, 900, 2_000_000, 0]))
    assert lead.tolist() == [0, 0, 2, 3, 4]
