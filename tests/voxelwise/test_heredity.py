"""An interaction is in a model only with its parents, in every kernel."""

import numpy as np
import pytest

from bnsp_dask.voxelwise import comparison
from bnsp_dask.voxelwise.averaging import Averaging
from bnsp_dask.voxelwise.sums import make_regressors
from tests.voxelwise.oracle import brute_force
from tests.voxelwise.test_averaging import METHODS, assert_matches_oracle, average

NONE = np.zeros((60, 0))
# Each term is the product of these factors. Factor 1 has two columns.
FORMULAE = {
    "one": [(0,), (1,), (0, 1), (2,)],
    "children first": [(0, 2), (0, 1), (2,), (1,), (0,)],
    "three-way": [(0,), (2,), (3,), (0, 2), (0, 3), (2, 3), (0, 2, 3), (1,)],
    "in the unrolled tail": [(0,), (2,), (3,), (0, 2), (0, 3), (2, 3), (4,), (5,), (1,)],
}


def crossed(rng, formula, subjects=60):
    factors = [rng.normal(size=(subjects, 2 if n == 1 else 1)) for n in range(30)]
    blocks = [np.prod(np.broadcast_arrays(*(factors[n] for n in term)), axis=0) for term in formula]
    links = [
        (a, b) for a, child in enumerate(formula) for b, x in enumerate(formula) if {*x} < {*child}
    ]
    return blocks, links


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("inclusion", [0.3, "beta-binomial"])
@pytest.mark.parametrize("formula", FORMULAE.values(), ids=FORMULAE)
def test_kernels_match_brute_force(method, inclusion, formula, rng):
    blocks, links = crossed(rng, formula)
    y = 0.45 * blocks[links[-1][0]][:, 0] + 0.3 * blocks[links[0][1]][:, 0] + rng.normal(size=60)
    widths = [block.shape[1] for block in blocks]
    assert_matches_oracle(method, np.hstack(blocks), widths, NONE, y, 60.0, inclusion, links)


@pytest.mark.parametrize("method", METHODS)
def test_an_interaction_is_found_whose_parents_have_no_effect_and_a_low_prior(method, rng):
    blocks, links = crossed(rng, [(0,), (2,), (0, 2), (3,), (4,)])
    terms, y = np.hstack(blocks), blocks[2][:, 0] + rng.normal(size=60)
    assert brute_force(terms, [1] * 5, NONE, y, 60.0, 0.005, links)[0][2] > 0.2
    assert_matches_oracle(method, terms, [1] * 5, NONE, y, 60.0, 0.005, links)


def test_listing_interactions_does_not_change_their_parents_prior(rng):
    formula = [(0,), *((n,) for n in range(2, 8)), *((0, n) for n in range(2, 8))]
    blocks, links = crossed(rng, formula)
    found = average(np.hstack(blocks), rng.normal(size=(60, 1)), 1e-9, 0.5, "exact", links=links)
    np.testing.assert_allclose(found.pip[:, 0], [0.5] * 7 + [0.125] * 6, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("others", [0, 8], ids=["listed", "sampled"])
def test_the_comparison_averages_over_the_same_models(others, rng):
    blocks, links = crossed(rng, [(0,), (2,), (0, 2), *((3 + n,) for n in range(others))])
    terms, count = np.hstack(blocks), len(blocks)
    values = np.tile(0.4 * blocks[2] + rng.normal(size=(60, 1)), 20)
    regressors = make_regressors(terms, [1] * count, NONE, links=links)
    splits = comparison.draw_splits(60, rng)[:1]
    averaging = Averaging(np.full(count, 0.3), g=60.0)
    found = comparison.compare_with_full(regressors, values, splits, averaging, rng)
    sizes = (found["bic"] - found["dic"])[0] / (np.log(60) - 2) - 1
    expected = brute_force(terms, [1] * count, NONE, values[:, 0], 60.0, 0.3, links)[0].sum()
    assert sizes.mean() == pytest.approx(expected, abs=4 * sizes.std() / 20**0.5 + 1e-8)
