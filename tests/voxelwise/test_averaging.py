from types import SimpleNamespace

import numpy as np
import pytest

from bnsp_dask.voxelwise.averaging import Averaging, average_models, choose_method
from bnsp_dask.voxelwise.checks import collinear_terms
from bnsp_dask.voxelwise.posterior import Findings, block_maps
from bnsp_dask.voxelwise.screening import Screened
from bnsp_dask.voxelwise.sums import make_regressors, sum_over_subjects
from tests.cohorts import reference
from tests.voxelwise.oracle import brute_force

COVARIATES = reference("covariates", index_col=0)
RESPONSES = reference("responses", index_col=0)
METHODS = ["exact", "informed", "birth-death"]


def average(terms, values, g, inclusion, method, widths=None, adjustment=None, links=(), **options):
    terms = np.asarray(terms, float)
    widths = widths or [1] * terms.shape[1]
    regressors = make_regressors(
        terms, widths, terms[:, :0] if adjustment is None else adjustment, links=links
    )
    sums = sum_over_subjects(regressors, np.asarray(values))
    prior = inclusion if isinstance(inclusion, str) else np.full(len(widths), inclusion)
    averaging = Averaging(prior, method, g, **options)
    findings = Findings(Screened.nothing(len(widths)), {}, np.ones(len(widths)), 1)
    maps, _ = block_maps(regressors, sums, averaging, findings, np.random.default_rng(0))
    return SimpleNamespace(**maps)


def as_matrix(table, column, terms):
    wide = table.pivot(index="term", columns="response", values=column)
    return wide.loc[terms, RESPONSES.columns].to_numpy()


def assert_matches_oracle(method, terms, widths, adjustment, y, g, inclusion, links=()):
    """Samplers run 40 times over, and are judged by the spread of their own repeats."""
    repeats = 1 if method == "exact" else 40
    found = average(
        terms, np.tile(y[:, None], repeats), g, inclusion, method, widths, adjustment, links
    )
    pip, mean, sd = brute_force(terms, widths, adjustment, y, g, inclusion, links)
    squares = found.effect_sd**2 + found.effect_mean**2
    # A rare term may never be visited, which leaves no spread to go by.
    slack = 1e-7 if method == "exact" else 2e-3
    full_size = (mean**2 + sd**2) / np.maximum(np.repeat(pip, widths), 1e-300)
    for ours, exact, scale in (
        (found.pip, pip, 1),
        (found.effect_mean, mean, np.sqrt(full_size)),
        (squares, mean**2 + sd**2, full_size),
    ):
        noise = np.minimum(ours.std(axis=1), 0.1 * scale)  # a wild sampler earns no wider a pass
        allowed = 5 * noise / np.sqrt(repeats) + slack * scale + 1e-12
        assert (np.abs(ours.mean(axis=1) - exact) <= allowed).all()
    if method == "exact":
        np.testing.assert_allclose(found.effect_sd[:, 0], sd, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize(("g", "inclusion"), [(144.0, 0.5), (58.0, "beta-binomial")])
def test_exact_matches_bms(g, inclusion):
    terms = COVARIATES.iloc[:, :12]
    bms = reference("bms_exact_12")
    bms = bms[bms["prior"].str.startswith(f"g{g:.0f}_")]
    found = average(terms, RESPONSES, g, inclusion, "exact")
    for ours, column in ((found.pip, "pip"), (found.effect_mean, "mean"), (found.effect_sd, "sd")):
        np.testing.assert_allclose(ours, as_matrix(bms, column, terms.columns), rtol=1e-8)


def test_exact_matches_the_enumeration_of_24_terms():
    exact = as_matrix(reference("exact_24"), "pip", COVARIATES.columns)
    found = average(COVARIATES, RESPONSES, 576.0, 0.5, "exact")
    np.testing.assert_allclose(found.pip, exact, atol=1e-8)


@pytest.mark.parametrize("method", METHODS[1:])
def test_samplers_match_24_terms_within_their_stated_error(method):
    exact, repeats = as_matrix(reference("exact_24"), "pip", COVARIATES.columns), 30
    found = average(COVARIATES, np.tile(RESPONSES, repeats), 576.0, 0.5, method)
    errors = found.pip.reshape(24, repeats, 48) - exact[:, None]
    bias_in_errors = errors.mean(axis=1) / (errors.std(axis=1, ddof=1) / np.sqrt(repeats) + 1e-4)
    assert np.abs(bias_in_errors).max() < 5.5
    stated, actual = np.sqrt(np.mean(found.pip_error**2)), np.sqrt(np.mean(errors**2))
    assert 0.8 < actual / stated < 1.25
    assert actual < {"informed": 0.005, "birth-death": 0.015}[method]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(6))
def test_random_designs_with_adjustment_and_groups_match_brute_force(method, seed):
    rng = np.random.default_rng(seed)
    widths, subjects = list(rng.choice([1, 1, 2, 3], size=rng.integers(1, 7))), 35
    adjustment = rng.normal(50, 10, (subjects, seed % 3))
    terms = rng.normal(size=(subjects, sum(widths))) + 0.05 * adjustment.sum(axis=1)[:, None]
    terms *= 10 ** rng.uniform(-1, 1, sum(widths))
    y = 30 + adjustment.sum(axis=1) + 0.4 * terms[:, 0] / terms[:, 0].std()
    y += rng.normal(size=subjects)
    inclusion = ["beta-binomial", 0.3][seed % 2]
    assert_matches_oracle(method, terms, widths, adjustment, y, 35.0, inclusion)


@pytest.mark.parametrize("method", METHODS)
def test_more_terms_than_subjects_and_a_collinear_triple(method, rng):
    terms = rng.normal(size=(8, 9))
    terms[:, 2] = terms[:, 0] + terms[:, 1]
    y = terms[:, 0] + rng.normal(size=8)
    assert_matches_oracle(method, terms, [1] * 7 + [2], np.zeros((8, 0)), y, 8.0, 0.5)


@pytest.mark.parametrize("method", METHODS)
def test_a_strong_effect_in_50000_subjects_does_not_overflow(method, rng):
    terms = rng.normal(size=(50_000, 5))
    y = 5 * terms[:, 0] - terms[:, 1] + 0.015 * terms[:, 2] + rng.normal(size=50_000)
    assert_matches_oracle(method, terms, [1] * 5, np.zeros((50_000, 0)), y, 50_000.0, 0.5)


def test_informed_shares_a_strong_effect_between_twins_in_a_large_cohort(rng):
    terms = rng.normal(size=(20_000, 4))
    terms[:, 1] = terms[:, 0] + 0.003 * rng.normal(size=20_000)
    y = terms[:, 0] + terms[:, 1] + rng.normal(size=20_000)
    assert_matches_oracle("informed", terms, [1] * 4, np.zeros((20_000, 0)), y, 20_000.0, 0.1)


def test_informed_finds_a_pair_that_matters_only_together(rng):
    terms = rng.normal(size=(200, 10))
    terms[:, 1] = terms[:, 0] + 0.05 * rng.normal(size=200)
    y = 10 * (terms[:, 1] - terms[:, 0]) + rng.normal(size=200)
    assert_matches_oracle("informed", terms, [1] * 10, np.zeros((200, 0)), y, 200.0, 0.01)


def test_a_total_that_matters_only_with_its_three_parts_is_found(rng):
    terms, gap = rng.normal(size=(200, 19)), rng.normal(size=200)
    terms[:, 3] = terms[:, :3].sum(axis=1) + 0.05 * gap
    regressors = make_regressors(terms, [1] * 19, np.zeros((200, 0)))
    assert list(np.flatnonzero(collinear_terms(regressors))) == [0, 1, 2, 3]
    values = 0.7 * gap[:, None] + rng.normal(size=(200, 32))
    exact, found = (average(terms, values, 200.0, 0.05, name) for name in ("exact", "informed"))
    assert exact.pip[:4].mean() > 0.5
    np.testing.assert_allclose(found.pip, exact.pip, atol=5 * 0.015)


@pytest.mark.parametrize("seed", range(5))
def test_a_voxel_with_gaps_is_fitted_as_its_subjects_alone_would_be(seed):
    rng = np.random.default_rng(seed)
    terms, site = rng.normal(size=(45, 5)), np.eye(3)[np.arange(45) % 3, 1:]
    values = 100 + terms[:, :1] / 2 + site[:, :1] + rng.normal(size=(45, 6))
    values[rng.random(values.shape) < 0.1] = np.nan
    values[:16, 0] = np.nan  # all of the first batch
    values[site[:, 0] == 1, 1] = np.nan  # all of a site
    found = average(terms, values, 0.0, 0.3, "exact", [1, 2, 1, 1], site)
    for voxel, has in enumerate(np.isfinite(values).T):
        sites = site[has][:, site[has].any(axis=0)]
        expected = brute_force(terms[has], [1, 2, 1, 1], sites, values[has, voxel], has.sum(), 0.3)
        for ours, exact in zip(
            (found.pip, found.effect_mean, found.effect_sd), expected, strict=True
        ):
            np.testing.assert_allclose(ours[:, voxel], exact, rtol=1e-7)
        assert found.n_subjects[voxel] == has.sum()


@pytest.mark.parametrize("method", METHODS)
def test_what_cannot_be_fitted_or_tested_is_nan(method, rng):
    terms = np.column_stack([rng.normal(size=30), np.arange(30) < 2])
    values = rng.normal(size=(30, 4))
    values[:, 1], values[:10, 2], values[:2, 3] = 0.7, np.nan, np.nan
    found = average(terms, values, 0.0, 0.5, method, least_subjects=24)
    assert list(found.n_subjects) == [30, 0, 0, 28]
    assert np.isnan(found.pip).tolist() == [[False, True, True, False], [False, True, True, True]]


def test_auto_enumerates_only_while_that_is_fast():
    def method(terms, voxels):
        return choose_method(np.arange(terms + 1), Averaging("beta-binomial"), voxels)

    assert [method(16, 4096), method(16, 1), method(24, 4096)] == ["exact", "informed", "informed"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("links", [(), [(0, 1), (0, 3)]], ids=["plain", "interaction"])
def test_each_voxel_has_its_own_prior(method, links, rng):
    widths, terms = [1, 2, 1, 1, 1, 1, 1, 1], rng.normal(size=(40, 9))
    values, factors = rng.normal(size=(40, 19)) + 0.4 * terms[:, :1], rng.normal(0, 2, (19, 8))
    regressors = make_regressors(terms, widths, terms[:, :0], links=links)
    averaging = Averaging(np.full(8, 0.4), method, 40.0)
    found = average_models(
        regressors, sum_over_subjects(regressors, values), averaging, rng, factors
    )
    for voxel in (0, 7, 18):  # the last is in a second vector of voxels
        pip, mean, _ = brute_force(
            terms, widths, terms[:, :0], values[:, voxel], 40.0, 0.4, links, factors[voxel]
        )
        allowed = 1e-9 if method == "exact" else 5 * found.error[voxel].max() + 0.003
        np.testing.assert_allclose(found.inclusion[voxel], np.repeat(pip, widths), atol=allowed)
        np.testing.assert_allclose(found.mean[voxel], mean, atol=allowed)


def test_the_papers_chain_on_noise_gives_table_s1(rng):
    noise = rng.normal(size=(58, 600))
    found = average(COVARIATES, noise, 576.0, 0.5, "birth-death", diagnostics=True)
    assert 2.0 <= found.model_size.mean() <= 2.2
    # Table S1 divides the moves of all 30,000 steps by the 20,000 that are kept.
    assert 1.5 * found.acceptance.mean() == pytest.approx(0.237, abs=0.015)
    assert found.frequency_correlation.mean() == pytest.approx(0.989, abs=0.004)
