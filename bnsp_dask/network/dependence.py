"""Random intercepts for the families and people in a network fit.

Their shares of variance are estimated first, beside a ridge on the edges, and then held fixed.
"""

import numpy as np
from scipy import linalg, optimize, sparse, special

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.design.coding import redundant_columns
from bnsp_dask.design.dependence import Nesting, summing_matrix

LEAST_WITHIN = 0.25  # a share of the trait's variance
_MOST_ROWS = 1200  # are enough to estimate on; each step of the search costs their cube
_LARGE_FAMILY = 20  # scans
_MOST_SITES, _PEOPLE_TO_A_SITE = 30, 4  # a few large groups would leave too few averages to fit
_MOST_LATENT = 0.9  # a correlation of latent responses


def level_to_average(nesting: Nesting, response: Floats) -> str | None:
    """Say whether scans are to be averaged within each "family" or "person", or not at all.

    Connectomes always differ between scans. If the trait hardly does, a random intercept would take
    that for proof that no edge has an effect.
    """
    are_sites = (
        nesting.families <= _MOST_SITES and nesting.people > _PEOPLE_TO_A_SITE * nesting.families
    )
    levels = {"family": nesting.has_relatives and not are_sites, "person": nesting.has_visits}
    for level, applies in levels.items():
        if applies:
            unit = getattr(nesting, level)
            means = np.bincount(unit, response) / np.bincount(unit)
            within = np.square(response - means[unit]).sum() / (len(unit) - len(means))
            if within < LEAST_WITHIN * response.var():
                return level
    return None


def averaging_matrix(
    unit: Integers, response: Floats, weights: Floats, classes: bool
) -> sparse.csr_array:
    """Make the matrix that averages each unit's rows or, with `classes`, its commoner one's."""
    if classes:
        first = np.unique(unit, return_index=True)[1]
        votes = np.bincount(unit, response - 0.5) + (response[first] - 0.5) / 2
        weights = weights * (response == (votes > 0)[unit])
    return summing_matrix(unit, weights / np.bincount(unit, weights)[unit])


def estimate_ratios(
    edges: Floats, adjustment: Floats, response: Floats, nesting: Nesting, noise: Floats
) -> Floats:
    """Estimate the family's and the person's variance, over a scan's own, by REML.

        response = adjustment + edges' effects + family + person + noise

    With more edges than subjects, the edges alone could pass for the noise. A prior worth two
    degrees of freedom keeps some of it. The `edges` are those of the `informative_rows` alone.
    """
    rows = informative_rows(nesting)
    family, person = (each[rows, None] == each[rows] for each in (nesting.family, nesting.person))
    centred = edges - edges.mean(axis=0)
    kernel = centred @ centred.T
    used = np.array([nesting.has_relatives, nesting.has_visits, True, True])
    parts = (
        family,
        person,
        np.diag(noise[rows] ** 2),
        kernel / max(kernel.diagonal().mean(), 1e-300),
    )
    fixed = np.delete(adjustment[rows], redundant_columns(adjustment[rows]), axis=1)
    columns = np.column_stack([np.ones(len(rows)), fixed - fixed.mean(axis=0), response[rows]])

    def shares_at(logs: Floats) -> Floats:
        shares = np.zeros(4)
        shares[used] = special.softmax([*logs, 0])
        return shares

    def deviance(logs: Floats) -> float:
        shares = shares_at(logs)
        factor = np.linalg.cholesky(
            sum(share * part for share, part in zip(shares, parts, strict=True))
        )
        white = linalg.solve_triangular(factor, columns, lower=True)
        *sizes, left = np.log(np.abs(np.diagonal(linalg.qr(white, mode="r")[0])) + 1e-300)
        half = np.log(factor.diagonal()).sum() + sum(sizes) + (len(rows) - len(sizes)) * left
        return 2 * float(half - np.log(shares[2]))

    start = np.zeros(used.sum() - 1)
    found = optimize.minimize(
        deviance, start, method="L-BFGS-B", bounds=[(-7, 7)] * len(start), tol=1e-7
    )
    shares = shares_at(found.x)
    return shares[:2] / shares[2]


def informative_rows(nesting: Nesting) -> Integers:
    """Choose at most `_MOST_ROWS` rows: of families at random, and only some of a whole site's."""
    sizes, order = np.bincount(nesting.family), np.lexsort(nesting)
    places = np.argsort(order) - (np.cumsum(sizes) - sizes)[nesting.family]
    spare = (sizes[nesting.family] == 1) | (places >= max(_MOST_ROWS // len(sizes), _LARGE_FAMILY))
    turns = np.random.default_rng(0).permutation(len(sizes))[nesting.family]
    return np.sort(np.lexsort((places, turns, spare))[:_MOST_ROWS])


def latent_ratios(ratios: Floats, prevalence: float) -> Floats:
    """Turn the ratios of a trait of zeros and ones into those of its latent normal response.

    Two scans whose latent responses correlate by r are both positive with the probability

        prevalence - 2 T(ndtri(prevalence), sqrt((1 - r) / (1 + r)))        (Owen's T)
    """
    latent = np.linspace(0, _MOST_LATENT, 91)
    unlike = 2 * special.owens_t(special.ndtri(prevalence), np.sqrt((1 - latent) / (1 + latent)))
    seen = 1 - unlike / (prevalence * (1 - prevalence))
    relatives, visits = np.interp(np.cumsum(ratios) / (1 + ratios.sum()), seen, latent)
    return np.array([relatives, visits - relatives]) / (1 - visits)
