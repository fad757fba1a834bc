import itertools

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

from bnsp_dask.voxelwise.averaging import Averaging
from bnsp_dask.voxelwise.comparison import compare_with_full, predictive_scores
from bnsp_dask.voxelwise.sums import make_regressors
from tests.cohorts import reference


def test_predictive_scores_match_bms(rng):
    terms = reference("covariates", index_col=0).to_numpy(float)[:, :8]
    values, bms = reference("responses", index_col=0), reference("bms_lps_8", index_col=0)["lps"]
    regressors, averaging = (
        make_regressors(terms, [1] * 8, terms[:, :0]),
        Averaging(np.full(8, 0.5), g=64.0),
    )
    found = predictive_scores(
        regressors, values[bms.index].to_numpy(), np.arange(58) >= 44, averaging, rng
    )
    np.testing.assert_allclose(found[0], bms, rtol=1e-8)


def textbook(terms, fixed, y, tested, model, g):
    """One model's log evidence, predictive densities, and its coefficients' law."""
    h, fit, dof = g / (1 + g), ~tested, (~tested).sum() - fixed.shape[1]
    both = np.column_stack([y, terms[:, model]])
    left = both - fixed @ np.linalg.lstsq(fixed[fit], both[fit])[0]
    y, x = left[:, 0], left[:, 1:]
    inverse = np.linalg.inv(x[fit].T @ x[fit])
    mean = h * inverse @ x[fit].T @ y[fit]
    spread = y[fit] @ (y[fit] - x[fit] @ mean)
    leverage = np.diag(
        fixed @ np.linalg.inv(fixed[fit].T @ fixed[fit]) @ fixed.T + h * x @ inverse @ x.T
    )
    density = stats.t.pdf(y, dof, x @ mean, np.sqrt(spread / dof * (1 + leverage)))[tested]
    law = stats.t(dof, mean, np.sqrt(h * spread / dof * inverse.diagonal()))
    return -sum(model) / 2 * np.log1p(g) - dof / 2 * np.log(spread), density, law


@pytest.mark.parametrize(("count", "tolerance"), [(4, 1e-8), (11, None)])
@pytest.mark.slow
def test_criteria_scores_and_the_full_model_match_brute_force(count, tolerance, rng):
    terms, fixed = rng.normal(size=(50, count)), np.column_stack([np.ones(50), rng.normal(size=50)])
    y, tested = 20 + 3 * fixed[:, 1] + terms[:, 0] + 2 * rng.normal(size=50), np.arange(50) % 5 == 0
    regressors, averaging = (
        make_regressors(terms, [1] * count, fixed[:, 1:]),
        Averaging(np.full(count, 0.3), g=50.0),
    )
    found = compare_with_full(regressors, np.tile(y[:, None], 30), tested[None], averaging, rng)

    models = [list(model) for model in itertools.product([False, True], repeat=count)]
    sizes = np.sum(models, axis=1)
    evidence, _, laws = zip(
        *(textbook(terms, fixed, y, tested & False, m, 50) for m in models), strict=True
    )
    training, densities, _ = zip(
        *(textbook(terms, fixed, y, tested, m, 50) for m in models), strict=True
    )
    weights, trained = (softmax(logs + sizes * np.log(0.3 / 0.7)) for logs in (evidence, training))
    dic, bic = ((sizes + 1) * cost - 2 * np.array(evidence) for cost in (2, np.log(50)))
    for ours, averaged, full in (
        (found["dic"], weights @ dic, dic[-1]),
        (found["bic"], weights @ bic, bic[-1]),
        (found["lps"][:, 0], -np.log(trained @ densities).mean(), -np.log(densities[-1]).mean()),
    ):
        assert ours[0].mean() == pytest.approx(
            averaged, abs=tolerance or 4.5 * min(stats.sem(ours[0]), 0.05)
        )
        np.testing.assert_allclose(ours[1], full)
    np.testing.assert_allclose(found["full_effect_mean"][:, 0], laws[-1].mean())
    assert list(found["full_significant"][:, 0]) == list(
        np.prod(laws[-1].interval(0.95), axis=0) > 0
    )
