import os
import subprocess
import sys

import arviz
import numba
import numpy as np
import pytest
from scipy import signal, stats

from bnsp_dask.numerics.diagnostics import diagnose
from bnsp_dask.numerics.discoveries import bayesian_qvalues, benjamini_hochberg
from bnsp_dask.numerics.lanes import half_power, loader, store
from bnsp_dask.numerics.linalg import column_products, whiten_many_rows
from bnsp_dask.numerics.variates import draw_wishart, normal_above, reciprocal_inverse_gaussian

load = loader(8)


def test_half_power_is_a_power():
    @numba.njit
    def power(values, exponent):
        out = np.zeros(8)
        store(out, 0, half_power(load(values, 0), exponent))
        return out

    values = np.linspace(0.99, 1.01, 8)
    for exponent in (0, 1, 2, 57, 64, 49_999):
        np.testing.assert_allclose(power(values, exponent), values ** (exponent / 2), rtol=1e-10)


@pytest.mark.parametrize("mean", [1e-3, 1.0, 1e9, np.inf])
def test_inverse_gaussian_holds_at_any_mean(mean, rng):
    pairs = zip(rng.standard_normal(5000), rng.random(5000), strict=True)
    draws = np.array([1 / reciprocal_inverse_gaussian(*pair, 1 / mean, 2.0) for pair in pairs])
    law = stats.levy(scale=2.0) if mean > 1e6 else stats.invgauss(mean / 2.0, scale=2.0)
    assert draws.min() > 0
    assert stats.kstest(draws, law.cdf).pvalue > 1e-3


@pytest.mark.parametrize("bound", [-2.0, 0.0, 1.5, 30.0])
def test_truncated_normal_holds_in_the_tail(bound, rng):
    draws = [normal_above(rng, bound) for _ in range(5000)]
    assert stats.kstest(draws, stats.truncnorm(bound, np.inf).cdf).pvalue > 1e-3


@pytest.mark.parametrize("memory", [0.0, 0.6, 0.95])
def test_diagnostics_are_arvizs(memory, rng):
    draws = signal.lfilter([1], [1, -memory], rng.standard_t(3, (4, 1001, 3)), axis=1)
    draws[0, :, 1] += 0.3
    draws[0, :, 2] *= 2
    found = diagnose(draws)
    for index, quantity in enumerate(np.moveaxis(draws, -1, 0)):
        assert found["rhat"][index] == pytest.approx(float(arviz.rhat(quantity)), abs=1e-4)
        assert found["ess"][index] == pytest.approx(float(arviz.ess(quantity)), rel=0.03)


def test_wishart_has_scipys_moments(rng):
    rate = np.array([[2.0, 0.8, 0.1], [0.8, 1.0, -0.3], [0.1, -0.3, 3.0]])
    draws = np.zeros((10_000, 3, 3))
    for draw in draws:
        draw_wishart(rng, 6.0, rate.copy(), draw)
    law = stats.wishart(6, np.linalg.inv(rate))
    assert np.abs((draws.mean(axis=0) - law.mean()) / np.sqrt(law.var() / len(draws))).max() < 4
    np.testing.assert_allclose(draws.var(axis=0), law.var(), rtol=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_qvalues_follow_their_definitions_with_ties_and_gaps(seed):
    values = np.random.default_rng(seed).random(60).round(1) ** 2
    values[::7] = np.nan
    known = values[np.isfinite(values)]
    for rule, expected in (
        (benjamini_hochberg, stats.false_discovery_control(known)),
        (bayesian_qvalues, [known[known <= value].mean() for value in known]),
    ):
        np.testing.assert_allclose(rule(values)[np.isfinite(values)], expected)
        assert np.isnan(rule(values)[::7]).all()


def test_kernels_import_uncompiled_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    code = (
        "from bnsp_dask.voxelwise.kernels.exact import average_exactly as kernel;"
        "print(kernel.signatures, kernel.stats.cache_path)"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache")}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed == "[] None\n"


@pytest.mark.parametrize("shape", [(600, 601), (700, 40), (3, 5)])
def test_products_and_whitening_that_skip_zeros_match_numpy(shape, rng):
    rows, out = np.triu(rng.normal(size=shape), 2)[::-1].copy(), np.ones((shape[1],) * 2)
    column_products(rows, out)
    np.testing.assert_allclose(np.triu(out), np.triu(rows.T @ rows), atol=1e-10)
    factor = np.linalg.cholesky(rows.T @ rows + np.eye(shape[1])).T.copy()
    expected = np.linalg.solve(factor.T, rows.T).T
    whiten_many_rows(factor, rows)
    np.testing.assert_allclose(rows, expected, atol=1e-10)
