"""The level of the test where noise is unequal or dependent, in a quarter of 400 features."""

import numpy as np
import pytest
from scipy import sparse

from bnsp_dask.design.dependence import Nesting
from bnsp_dask.voxelwise import flipping
from bnsp_dask.voxelwise.familywise import enhanced_maps, familywise_pvalues
from bnsp_dask.voxelwise.shares import Shares
from bnsp_dask.voxelwise.sums import make_regressors
from bnsp_dask.voxelwise.term_model import TermModel
from bnsp_dask.voxelwise.term_test import Effort, term_pvalue
from tests.voxelwise.whole import score_test

pytestmark = pytest.mark.slow

LEVEL, REPEATS = 0.1, 120
BOUND = LEVEL + 2.5 * np.sqrt(LEVEL * (1 - LEVEL) / REPEATS)
PART = np.arange(400) < 100


def noisy_group(rng):
    group = np.arange(58)[:, None] < 10
    values = rng.normal(size=(58, 400)) * (1 + 2 * (group & PART))
    return group * 1.0, rng.normal(size=(58, 4)), values, None


def twins(rng):
    family = np.arange(60) // 2
    values = rng.normal(size=(30, 400))[family] * (1 + PART) + rng.normal(size=(60, 400))
    return rng.normal(size=(30, 1))[family], values[:, :0], values, Nesting(np.arange(60), family)


def random_slopes(rng):
    person = np.repeat(range(40), rng.integers(1, 6, 40))
    years = rng.uniform(0, 4, (len(person), 1))
    values = rng.normal(size=(40, 400))[person] * (1 + years * PART)
    values += rng.normal(size=values.shape)
    values[rng.random(values.shape) < 0.05] = np.nan
    return years, years[:, :0], values, Nesting(person, person)


def ageing(rng):
    """Years and age are the same within a person, and in a part people differ far more."""
    person, years = np.repeat(range(50), 3), np.tile([[0.0], [1], [2]], (50, 1))
    values = rng.normal(size=(50, 400))[person] * (1 + 6 * PART) + rng.normal(size=(150, 400))
    return years, years + rng.normal(0, 3, (50, 1))[person], values, Nesting(person, person)


def model_and_values(scenario, rng, dependent=True):
    term, adjustment, values, nesting = scenario(rng)
    nesting, ratios = nesting if dependent else None, np.zeros((2, 400))
    regressors = make_regressors(term, [1], adjustment, nesting=nesting)
    if nesting:
        shares = Shares(regressors)
        ratios = shares.estimate(values, shares.penalties())
    return TermModel.of(regressors, 0, [], ratios), values


def share_with_findings(scenario, repeats, dependent=True, permuted=False):
    found, effort = [], Effort(191, LEVEL, LEVEL, 5)
    for rng in map(np.random.default_rng, range(repeats)):
        model, values = model_and_values(scenario, rng, dependent)
        model = model._replace(families=1) if permuted else model
        found.append(term_pvalue(score_test(model, values), [], effort, rng) <= LEVEL)
    return np.mean(found)


@pytest.mark.parametrize("scenario", [noisy_group, twins, random_slopes, ageing])
def test_the_level_holds(scenario):
    assert share_with_findings(scenario, REPEATS) < BOUND


def test_permuting_a_noisy_group_is_caught():
    assert share_with_findings(noisy_group, 30, permuted=True) > 2 * BOUND


def test_taking_twins_for_strangers_is_caught():
    assert share_with_findings(twins, 30, dependent=False) > 2 * BOUND


@pytest.mark.parametrize(("scenario", "repeats"), [(noisy_group, 600), (twins, REPEATS)])
def test_familywise_pvalues_hold_the_level(scenario, repeats):
    found, in_a_row = [], (sparse.eye_array(400, k=1) + sparse.eye_array(400, k=-1)).tocsr()
    for rng in map(np.random.default_rng, range(repeats)):
        model, values = model_and_values(scenario, rng)
        scores = enhanced_maps(score_test(model, values), in_a_row, 59, rng)
        found.append(familywise_pvalues(*scores).min() <= LEVEL)
    assert np.mean(found) == pytest.approx(LEVEL, abs=2.5 * np.sqrt(LEVEL * (1 - LEVEL) / repeats))


def test_a_cohort_too_large_to_keep_gives_the_same_maps(rng, monkeypatch):
    model, values = model_and_values(random_slopes, rng)

    def maps():
        batches = score_test(model, values).batches(100, np.random.default_rng(0), False)
        return np.hstack([batch.z for batch in batches])

    kept = maps()
    monkeypatch.setattr(flipping, "MOST_KEPT", 0)
    np.testing.assert_array_equal(maps(), kept)
