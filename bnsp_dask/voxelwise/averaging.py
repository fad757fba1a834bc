"""Model averaging for a block of voxels: sums over subjects in, posteriors in users' units out."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import betaln, logit

from bnsp_dask.errors import BnspError
from bnsp_dask.numerics.jit import Floats, Integers
from bnsp_dask.voxelwise.kernels.birth_death import average_birth_death
from bnsp_dask.voxelwise.kernels.exact import average_exactly
from bnsp_dask.voxelwise.kernels.informed import average_informed
from bnsp_dask.voxelwise.kernels.problem import Averages, Problem, empty_averages

Method = Literal["exact", "informed", "birth-death"]

# The informed sampler runs until every inclusion probability has at most this standard error.
TOLERANCE = 0.015
# Enumeration doubles with each term, and overtakes the informed sampler's cost past this many.
EXACT_IS_FASTER = 17
MOST_EXACT_TERMS = 26
MOST_EXACT_COLUMNS = 64


class Design(NamedTuple):
    """The covariates, with the adjustment projected out of the terms."""

    basis: Floats  # (subject, adjustment): orthonormal, the intercept included
    columns: Floats  # (subject, column): of unit length
    lengths: Floats  # (column): before scaling
    term_start: Integers


class Sums(NamedTuple):
    """All that the kernels need of the voxels. A voxel that cannot be fitted has NaN."""

    cross: Floats  # (voxel, column): correlations, after adjustment
    lengths: Floats  # (voxel): of the adjusted values


class Posterior(NamedTuple):
    pip: Floats  # (term, voxel)
    pip_error: Floats  # (term, voxel)
    effect_mean: Floats  # (coefficient, voxel)
    effect_sd: Floats  # (coefficient, voxel)


def make_design(terms: Floats, widths: Iterable[int], adjustment: Floats) -> Design:
    basis = np.linalg.qr(np.column_stack([np.ones(len(terms)), adjustment - adjustment.mean(0)])).Q
    centred = terms - terms.mean(axis=0)
    adjusted = centred - basis @ (basis.T @ centred)
    lengths = np.linalg.norm(adjusted, axis=0)
    return Design(basis, adjusted / lengths, lengths, np.cumsum([0, *widths]))


def make_problem(design: Design, g: float, inclusion: float | Literal["beta-binomial"]) -> Problem:
    widths = np.diff(design.term_start)
    log_term_factor = -widths / 2 * np.log1p(g)
    sizes = np.arange(len(widths) + 1)
    if inclusion == "beta-binomial":
        log_size_factor = betaln(1 + sizes, 1 + len(widths) - sizes)
    else:
        log_size_factor = np.zeros(len(sizes))
        log_term_factor += logit(inclusion)
    return Problem(
        gram=design.columns.T @ design.columns,
        term_start=design.term_start,
        freedom=design.basis.shape[0] - design.basis.shape[1],
        shrinkage=g / (1 + g),
        log_term_factor=log_term_factor,
        log_size_factor=log_size_factor,
    )


def can_enumerate(problem: Problem) -> bool:
    # Enumeration multiplies the terms' factors without logs.
    in_range = np.abs(problem.log_term_factor).sum() < 600
    few = len(problem.log_term_factor) <= MOST_EXACT_TERMS
    return bool(few and len(problem.gram) <= MOST_EXACT_COLUMNS and in_range)


def tangled_terms(problem: Problem) -> Integers:
    """A mask of the terms that several others nearly determine, as parts do their total.

    Equally good models then differ in many terms at once, and a sampler may see only one.
    """
    gram, leads = problem.gram, problem.term_start[:-1]
    left_by_all = 1 / np.diag(np.linalg.inv(gram + 1e-10 * np.eye(len(gram))))
    left_by_nearest = 1 - (gram**2 - np.eye(len(gram))).max(axis=1)
    return np.logical_or.reduceat(left_by_all < 0.05 * left_by_nearest, leads)


def choose_method(problem: Problem, asked: Method | Literal["auto"]) -> Method:
    terms, feasible = len(problem.log_term_factor), can_enumerate(problem)
    if asked == "auto":
        worthwhile = terms <= EXACT_IS_FASTER or tangled_terms(problem).any()
        return "exact" if feasible and worthwhile else "informed"
    if asked == "exact" and not feasible:
        raise BnspError(
            f"The exact method takes at most {MOST_EXACT_TERMS} terms in {MOST_EXACT_COLUMNS} "
            f"columns, and no extreme prior; here are {terms} terms in {len(problem.gram)} "
            "columns. Use --method informed."
        )
    return asked


def sum_over_subjects(design: Design, batches: Iterable[Floats]) -> Sums:
    """Stream over consecutive batches of subjects, each on (subject, voxel)."""
    both = np.column_stack([design.basis, design.columns])
    seen = 0
    for batch in batches:
        if seen == 0:
            # The intercept absorbs a shift, which keeps a large mean from swamping the variance.
            shift = batch[0].astype(np.float64)
            products = np.zeros((len(shift), both.shape[1]))
            squares = np.zeros(len(shift))
        shifted = batch - shift
        products += shifted.T @ both[seen : seen + len(batch)]
        squares += np.einsum("sv,sv->v", shifted, shifted)
        seen += len(batch)
    adjustment, cross = np.hsplit(products, [design.basis.shape[1]])
    left = squares - (adjustment**2).sum(axis=1)
    lengths = np.sqrt(np.where(left > 1e-10 * squares, left, np.nan))
    return Sums(cross / lengths[:, None], lengths)


def average_models(
    design: Design, problem: Problem, sums: Sums, method: Method, rng: np.random.Generator
) -> Posterior:
    fitted = np.isfinite(sums.lengths)
    cross = np.ascontiguousarray(sums.cross[fitted])
    averages = empty_averages(*cross.shape)
    if method == "exact":
        average_exactly(problem, cross, _least_spread(problem, cross), averages)
    elif method == "informed":
        average_informed(problem, cross, TOLERANCE, rng, averages)
        _enumerate_unsettled(problem, cross, averages)
    else:
        average_birth_death(problem, cross, rng, averages)

    def on_all_voxels(values: Floats) -> Floats:
        whole = np.full((values.shape[1], len(fitted)), np.nan)
        whole[:, fitted] = values.T
        return whole

    leads = design.term_start[:-1]
    units = sums.lengths[fitted, None] / design.lengths
    variance = np.maximum(averages.mean_square - averages.mean**2, 0)
    return Posterior(
        pip=on_all_voxels(np.minimum(averages.inclusion[:, leads], 1)),
        pip_error=on_all_voxels(averages.inclusion_error[:, leads]),
        effect_mean=on_all_voxels(averages.mean * units),
        effect_sd=on_all_voxels(np.sqrt(variance) * units),
    )


def _enumerate_unsettled(problem: Problem, cross: Floats, averages: Averages) -> None:
    unsettled = ~(averages.inclusion_error.max(axis=1) <= TOLERANCE)
    if unsettled.any() and can_enumerate(problem):
        exact = empty_averages(*cross[unsettled].shape)
        average_exactly(problem, cross[unsettled], _least_spread(problem, cross[unsettled]), exact)
        for sampled, known in zip(averages, exact, strict=True):
            sampled[unsettled] = known


def _least_spread(problem: Problem, cross: Floats) -> Floats:
    inverse = np.linalg.pinv(problem.gram, rtol=1e-10, hermitian=True)
    explained = np.einsum("vc,vc->v", cross @ inverse, cross)
    return 1 - problem.shrinkage * np.minimum(explained, 1)
