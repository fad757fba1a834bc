"""Model averaging for a block of voxels: sums in, posteriors in the users' units out."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import betaln, logit

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.voxelwise.kernels.birth_death import average_birth_death
from bnsp_dask.voxelwise.kernels.exact import average_exactly
from bnsp_dask.voxelwise.kernels.exact_tail import WIDTH
from bnsp_dask.voxelwise.kernels.informed import average_informed
from bnsp_dask.voxelwise.kernels.problem import Averages, Problem, empty_averages
from bnsp_dask.voxelwise.sums import Group, Regressors, Sums, fittable_groups

Method = Literal["auto", "exact", "informed", "birth-death"]

# The informed sampler runs until every inclusion probability has at most this standard error.
TOLERANCE = 0.015
# Enumeration doubles with each term, and overtakes the informed sampler's cost past this many.
EXACT_IS_FASTER = 17
MOST_EXACT_TERMS = 26
MOST_EXACT_COLUMNS = 64
_FLAT_G = 1e7


class Averaging(NamedTuple):
    """How to fit a voxel, whichever subjects it has."""

    inclusion: Floats | Literal["beta-binomial", "learned"]  # each term's prior probability
    method: Method = "auto"
    g: float = 0.0  # if zero, the voxel's subjects or `least_g`, whichever is more
    least_g: float = 0.0
    least_subjects: int = 1
    prefer_exact: bool = False  # for `auto`, even where it is the slower
    diagnostics: bool = False

    @property
    def is_learned(self) -> bool:
        return isinstance(self.inclusion, str) and self.inclusion == "learned"

    def g_for(self, subjects: int) -> float:
        return self.g or max(float(subjects), self.least_g)


def make_problem(regressors: Regressors, group: Group, averaging: Averaging) -> Problem:
    """The kernels' design and prior, for one group of voxels."""
    g, widths = averaging.g_for(group.subjects), regressors.widths
    log_term_factor = -widths / 2 * np.log1p(g)
    sizes, log_eligible_factor = np.arange(len(widths) + 1), np.zeros(len(widths))
    log_size_factor = np.zeros(len(sizes))
    if averaging.is_learned:  # each voxel's factors are the whole prior
        g, log_term_factor = _FLAT_G, np.zeros(len(widths))
    elif isinstance(averaging.inclusion, str):
        log_size_factor = betaln(1 + sizes, 1 + len(widths) - sizes)
    else:
        log_term_factor += logit(averaging.inclusion)
        interactions = regressors.links[:, 0]
        # One that cannot be tested is always out, and that must not count against its parents.
        interactions = interactions[group.testable[interactions]]
        log_eligible_factor[interactions] = np.log1p(-averaging.inclusion[interactions])
    return Problem(
        gram=group.gram,
        term_start=regressors.term_start,
        dof=group.dof,
        shrinkage=g / (1 + g),
        log_term_factor=log_term_factor,
        log_size_factor=log_size_factor,
        links=regressors.links,
        log_eligible_factor=log_eligible_factor,
    )


def few_enough_to_enumerate(term_start: Integers) -> bool:
    return bool(len(term_start) - 1 <= MOST_EXACT_TERMS and term_start[-1] <= MOST_EXACT_COLUMNS)


def choose_method(term_start: Integers, averaging: Averaging, voxels: int = WIDTH) -> Method:
    """Resolve `auto`. Enumeration takes as long for one voxel as for a whole vector of them."""
    if averaging.method != "auto":
        return averaging.method
    faster = len(term_start) - 1 <= EXACT_IS_FASTER + np.log2(min(voxels / WIDTH, 1))
    wanted = faster or (averaging.prefer_exact and voxels >= WIDTH // 4)
    return "exact" if wanted and few_enough_to_enumerate(term_start) else "informed"


class Moments(NamedTuple):
    """A block's posterior, on (voxel, column) in the users' units. NaN is not fitted or tested."""

    inclusion: Floats
    mean: Floats
    square: Floats
    error: Floats  # of the inclusion probability
    checks: Floats  # (voxel, 0 or 2): the birth-death chain's


def average_models(
    regressors: Regressors,
    sums: Sums,
    averaging: Averaging,
    rng: np.random.Generator,
    log_factors: Floats | None = None,
) -> Moments:
    """Average over models at each voxel. A learned prior needs `log_factors`, on (voxel, term)."""
    voxels, widths = len(sums.squares), regressors.widths
    moments = np.full((4, voxels, widths.sum()), np.nan)
    checks = np.full((voxels, 2 if averaging.diagnostics else 0), np.nan)
    log_factors = np.zeros((voxels, len(widths))) if log_factors is None else log_factors
    for group in fittable_groups(regressors, sums, averaging.least_subjects):
        problem = make_problem(regressors, group, averaging)
        method = choose_method(regressors.term_start, averaging, len(group.voxels))
        group_checks, factors = (
            checks[group.voxels],
            np.ascontiguousarray(log_factors[group.voxels]),
        )
        averages = _run_kernel(problem, group.cross, factors, method, rng, group_checks)
        if regressors.of_mean:
            _unshrink(averages, group)
        units = group.units(regressors)
        averages.mean[:] *= units
        averages.mean_square[:] *= units**2
        moments[:, group.voxels], checks[group.voxels] = averages, group_checks
        if not group.testable.all():
            moments[:, group.voxels[:, None], ~np.repeat(group.testable, widths)] = np.nan
    inclusion, mean, square, error = moments
    return Moments(np.minimum(inclusion, 1), mean, square, error, checks)


def _unshrink(averages: Averages, group: Group) -> None:
    """Give the mean a flat prior once it is in. It may lie hundreds of sds from zero."""
    squares = group.cross**2
    averages.mean[:] = averages.inclusion * group.cross
    averages.mean_square[:] = averages.inclusion * (squares + (1 - squares) / (group.dof - 2))


def _run_kernel(
    problem: Problem,
    cross: Floats,
    log_factors: Floats,
    method: Method,
    rng: np.random.Generator,
    checks: Floats,
) -> Averages:
    averages = empty_averages(*cross.shape)
    if method == "birth-death":
        average_birth_death(problem, cross, log_factors, rng, averages, checks)
        return averages
    # Enumeration multiplies the terms' factors without logs, so they must stay in range.
    largest = np.abs(problem.log_term_factor + log_factors).sum(axis=1).max()
    in_range = largest - problem.log_eligible_factor.sum() < 600
    if method == "exact" and in_range:
        return _enumerate(problem, cross, log_factors)
    average_informed(problem, cross, log_factors, TOLERANCE, rng, averages)
    unsettled = ~(averages.inclusion_error.max(axis=1) <= TOLERANCE)
    if unsettled.any() and in_range and few_enough_to_enumerate(problem.term_start):
        exact = _enumerate(problem, cross[unsettled], log_factors[unsettled])
        for sampled, known in zip(averages, exact, strict=True):
            sampled[unsettled] = known
    return averages


def _enumerate(problem: Problem, cross: Floats, log_factors: Floats) -> Averages:
    """Run the exact kernel, with the terms in an order that suits it."""
    ordered, columns = problem, None
    if len(problem.links) or len(problem.gram) > len(problem.log_term_factor):
        ordered, terms, columns = _in_walking_order(problem)
        cross, log_factors = cross.take(columns, axis=1), log_factors.take(terms, axis=1)
    sizes, axes = np.linalg.eigh(ordered.gram)
    explained = np.square(cross @ axes) @ (1 / np.where(sizes > 1e-10 * sizes[-1], sizes, np.inf))
    averages = empty_averages(*cross.shape)
    least_unexplained = 1 - problem.shrinkage * np.minimum(explained, 1)
    average_exactly(ordered, cross, log_factors, least_unexplained, averages)
    if columns is None:
        return averages
    return Averages(*(part.take(np.argsort(columns), axis=1) for part in averages))


def _in_walking_order(problem: Problem) -> tuple[Problem, Integers, Integers]:
    """Put parents first, each after its own, and single columns last. Gives the two orders too."""
    widths = np.diff(problem.term_start)
    needs, needed = (np.bincount(each, minlength=len(widths)) for each in problem.links.T)
    ranks = np.where(needed, needs, MOST_EXACT_TERMS + MOST_EXACT_COLUMNS - widths)
    terms = np.argsort(ranks, kind="stable")
    columns = np.argsort(np.repeat(ranks, widths), kind="stable")
    ordered = problem._replace(
        gram=problem.gram[np.ix_(columns, columns)],
        term_start=np.cumsum([0, *widths[terms]]),
        log_term_factor=problem.log_term_factor[terms],
        links=np.argsort(terms)[problem.links],
        log_eligible_factor=problem.log_eligible_factor[terms],
    )
    return ordered, terms, columns
