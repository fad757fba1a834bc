"""False discoveries and predictive intervals of network regression, over many small data sets."""

import warnings

import numpy as np
import pytest
from scipy import stats

import bnsp_dask as bnsp
from bnsp_dask.network.evaluation import bayesian

pytestmark = pytest.mark.slow

LEVEL, MISS_RATE = 0.1, 0.05
SMALL = {"nodes": 8, "subjects": 60, "test_subjects": 100, "rank": 2}
CASES = {
    "low rank": SMALL | {"true_rank": 1},
    "scattered edges": SMALL | {"node_sparsity": 0, "edge_sparsity": 0.7},
    "no effect": SMALL | {"node_sparsity": 1},
}
SHORT_CHAINS = {"chains": 2, "warmup": 500, "draws": 1000}


def run_study(cases, out, **options):
    """For each case, a table on (repeat, metric). Fits that fall short of converging count too."""
    with warnings.catch_warnings(action="ignore", category=bnsp.ConvergenceWarning):
        result = bnsp.study(cases, out, methods="bnsp", **SHORT_CHAINS, **options)
    return {case: result.score.sel({"case": case, "method": "bnsp"}).to_pandas() for case in cases}


@pytest.fixture(scope="module")
def scores(tmp_path_factory):
    return run_study(CASES, tmp_path_factory.mktemp("rates") / "study.zarr", repeats=60, fdr=LEVEL)


def assert_level_holds(shares):
    # The selection is cautious enough to need no allowance for chance.
    rate = shares.to_numpy().mean()
    assert rate <= LEVEL, f"the false discovery rate is {rate:.3f}"


def assert_intervals_cover(misses):
    rate, bound = misses.to_numpy().mean(), MISS_RATE + 2.5 * stats.sem(misses)
    assert rate < bound, f"the miss rate is {rate:.3f}, above {bound:.3f}"


@pytest.mark.parametrize("case", CASES)
def test_the_level_holds(scores, case):
    assert_level_holds(scores[case]["false_share"])


def test_a_doubled_false_discovery_rate_is_caught(tmp_path, monkeypatch):
    """No threshold is lax enough, so the fault selects a quarter more edges than it should."""
    qvalues, case = bayesian.qvalues, "scattered edges"

    def too_many(edges, *others):
        of_edges, of_nodes = qvalues(edges, *others)
        of_edges[np.argsort(of_edges)[: round(1.25 * (of_edges <= LEVEL).sum() + 0.5)]] = 0
        return of_edges, of_nodes

    monkeypatch.setattr(bayesian, "qvalues", too_many)
    lax = run_study({case: CASES[case]}, tmp_path / "study.zarr", repeats=30, fdr=LEVEL)
    shares = lax[case]["false_share"]
    assert shares.mean() == pytest.approx(2 * LEVEL, abs=2.5 * stats.sem(shares))
    with pytest.raises(AssertionError, match="false discovery rate"):
        assert_level_holds(shares)


@pytest.mark.parametrize("case", ["low rank", "scattered edges"])
def test_most_real_edges_are_found(scores, case):
    assert scores[case]["true_positive_rate"].mean() > 0.6


@pytest.mark.parametrize("case", CASES)
def test_intervals_cover_95_percent(scores, case):
    assert_intervals_cover(1 - scores[case]["coverage"])


@pytest.mark.parametrize("case", CASES)
def test_intervals_are_not_needlessly_wide(scores, case):
    assert 1 - scores[case]["coverage"].mean() > MISS_RATE / 2


@pytest.mark.parametrize("case", CASES)
def test_a_doubled_miss_rate_is_caught(scores, case):
    """Scaling the misses scales their standard error, and so widens the bound too."""
    misses = 1 - scores[case]["coverage"]
    with pytest.raises(AssertionError, match="miss rate"):
        assert_intervals_cover(misses * 2 * MISS_RATE / misses.mean())
