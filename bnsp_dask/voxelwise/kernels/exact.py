"""The exact average over all models.

Models are walked depth first, one column a level, with a voxel in each lane. Going down
eliminates a column from the later ones. Coming up is back-substitution, which is linear, so it
applies to the sums of a whole subtree at once. The work per model is constant on average.
"""

import math
from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.numerics.jit import inline, jit, kernel
from bnsp_dask.numerics.lanes import add_to, aligned_zeros, half_power, store
from bnsp_dask.voxelwise.kernels.exact_tail import TAIL, WIDTH, add_tail, load
from bnsp_dask.voxelwise.kernels.heredity import needs_as_bits
from bnsp_dask.voxelwise.kernels.problem import SINGULAR, Averages, Problem, most_columns


class Walk(NamedTuple):
    """The depth-first path, an entry a level. Only columns after the level's own are kept up."""

    column: Integers
    terms: Integers
    members: Integers  # a bit for each term in the model
    factor: Floats  # (level, lane): product of the terms' factors
    gram: Floats  # (level, column, column), upper triangle
    cross: Floats  # (level, column, lane)
    unexplained: Floats  # (level, lane)
    # Sums over the level's subtree, each model counted by its mass, or prior times evidence:
    mass: Floats  # (level, lane)
    unexplained_sum: Floats  # (level, lane)
    first: Floats  # (level, column, lane): of the coefficients
    second: Floats  # (level, column, column, lane): of their products, upper triangle
    included: Floats  # (column, lane), over all levels
    # Scratch:
    tail_priors: Floats
    tail_factors: Floats  # the tail's terms', and then the level's own
    tail_models: Floats


class TermPrior(NamedTuple):
    """Each term's prior, without logs."""

    factor: Floats  # (term, lane)
    eligible_factor: Floats
    needs: Integers  # a bit for each term that it needs
    parents: int  # a bit for each term that any needs


@kernel
def average_exactly(
    problem: Problem, cross: Floats, log_factors: Floats, least_unexplained: Floats, out: Averages
) -> None:
    """Fill `out` by enumerating every model.

    `least_unexplained` is the full model's. Masses relative to it cannot overflow at any n. An
    interaction must come after its parents.
    """
    voxels, columns = cross.shape
    walk = _new_walk(columns)
    term_of = np.empty(columns, np.int64)
    for term in range(len(problem.log_term_factor)):
        for column in range(problem.term_start[term], problem.term_start[term + 1]):
            term_of[column] = term
    needs, parents = needs_as_bits(problem), 0
    for bits in needs:
        parents |= bits
    factor = aligned_zeros((len(needs), WIDTH))
    term_prior = TermPrior(factor, np.exp(problem.log_eligible_factor), needs, parents)
    size_factor = np.exp(problem.log_size_factor)
    reference = aligned_zeros((WIDTH,))
    for row in range(columns):
        for column in range(columns):
            walk.gram[0, row, column] = problem.gram[row, column]

    for start in range(0, voxels, WIDTH):
        for lane in range(WIDTH):
            voxel = min(start + lane, voxels - 1)
            reference[lane] = least_unexplained[voxel]
            walk.unexplained[0, lane] = walk.factor[0, lane] = 1.0
            for term in range(len(factor)):
                factor[term, lane] = math.exp(
                    problem.log_term_factor[term] + log_factors[voxel, term]
                )
            for column in range(columns):
                walk.cross[0, column, lane] = cross[voxel, column]
                walk.included[column, lane] = 0.0
        _visit_all(problem, walk, term_of, term_prior, size_factor, reference)
        for lane in range(min(WIDTH, voxels - start)):
            total = walk.mass[0, lane]
            for column in range(columns):
                out.inclusion[start + lane, column] = walk.included[column, lane] / total
                out.mean[start + lane, column] = walk.first[0, column, lane] / total
                out.mean_square[start + lane, column] = walk.second[0, column, column, lane] / total


@jit
def _new_walk(columns: int) -> Walk:
    levels = columns + 1
    return Walk(
        column=np.full(levels, -1),
        terms=np.full(levels, 0),
        members=np.full(levels, 0),
        factor=aligned_zeros((levels, WIDTH)),
        gram=np.zeros((levels, columns, columns)),
        cross=aligned_zeros((levels, columns, WIDTH)),
        unexplained=aligned_zeros((levels, WIDTH)),
        mass=aligned_zeros((levels, WIDTH)),
        unexplained_sum=aligned_zeros((levels, WIDTH)),
        first=aligned_zeros((levels, columns, WIDTH)),
        second=aligned_zeros((levels, columns, columns, WIDTH)),
        included=aligned_zeros((columns, WIDTH)),
        tail_priors=np.zeros(TAIL + 1),
        tail_factors=aligned_zeros((TAIL + 1, WIDTH)),
        tail_models=aligned_zeros((2**TAIL * WIDTH,)),
    )


@inline
def _visit_all(
    problem: Problem,
    walk: Walk,
    term_of: Integers,
    term_prior: TermPrior,
    size_factor: Floats,
    reference: Floats,
) -> None:
    columns = len(term_of)
    level, column = 0, 0
    _start_sums(problem, walk, level, size_factor[0], reference)
    terms = len(term_prior.factor)
    tail = columns - TAIL
    if terms < TAIL or problem.term_start[terms - TAIL] != tail:
        tail = -1  # the last columns are not one term each
    elif term_prior.parents >> (terms - TAIL):
        tail = -1  # the unrolled code knows no parents
    while True:
        if column == tail:
            _visit_tail(problem, walk, level, term_prior, size_factor, reference)
            column = columns
        if column < columns:
            term = term_of[column]
            fits = walk.gram[level, column, column] > SINGULAR and level < most_columns(problem)
            if fits and term_prior.needs[term] & ~walk.members[level] == 0:
                _eliminate(problem, walk, level, column)
                whole = column + 1 == problem.term_start[term + 1]
                walk.terms[level + 1] = walk.terms[level] + whole
                walk.members[level + 1] = walk.members[level] | whole << term
                factor = load(walk.factor, level)
                if whole:
                    factor *= load(term_prior.factor, term)
                    factor *= _joining_factor(term_prior, term, walk.members[level + 1])
                store(walk.factor, level + 1, factor)
                level += 1
                # Part of a term is a step on the way, and no model.
                prior = size_factor[walk.terms[level]] if whole else 0.0
                _start_sums(problem, walk, level, prior, reference)
                column += 1
                continue
        elif level == 0:
            return
        else:
            column = walk.column[level]
            term = term_of[column]
            level -= 1
            _substitute_back(problem, walk, level, column)
        # Go on without this column; within a term there is no such choice.
        column = problem.term_start[term + 1] if column == problem.term_start[term] else columns


@inline
def _joining_factor(term_prior: TermPrior, term: int, members: int) -> float:
    """The factors of the interactions whose last missing parent a term was."""
    factor = 1.0
    if term_prior.parents >> term & 1:
        for child, needs in enumerate(term_prior.needs):
            if needs >> term & 1 and needs & ~members == 0:
                factor *= term_prior.eligible_factor[child]
    return factor


@inline
def _visit_tail(
    problem: Problem,
    walk: Walk,
    level: int,
    term_prior: TermPrior,
    size_factor: Floats,
    reference: Floats,
) -> None:
    for added in range(1, TAIL + 1):  # the level's own model is counted already
        prior = size_factor[walk.terms[level] + added]
        walk.tail_priors[added] = prior if level + added <= most_columns(problem) else 0.0
    for offset in range(TAIL):
        term = len(term_prior.factor) - TAIL + offset
        eligible = term_prior.needs[term] & ~walk.members[level] == 0
        store(walk.tail_factors, offset, load(term_prior.factor, term) * (1.0 if eligible else 0.0))
    store(walk.tail_factors, TAIL, load(walk.factor, level))
    place = (level, walk.gram.shape[1] - TAIL, problem.shrinkage, problem.dof)
    given = (reference, walk.tail_models, walk.tail_priors, walk.tail_factors)
    sums = (walk.mass, walk.unexplained_sum, walk.included, walk.first, walk.second)
    add_tail((*place, *given, walk.gram, walk.cross, walk.unexplained, *sums))


@inline
def _eliminate(problem: Problem, walk: Walk, level: int, column: int) -> None:
    gram, below = walk.gram, level + 1
    walk.column[below] = column
    inverse = 1.0 / gram[level, column, column]
    cross = load(walk.cross, (level, column))
    explained = cross * cross * (problem.shrinkage * inverse)
    store(walk.unexplained, below, load(walk.unexplained, level) - explained)
    for later in range(column + 1, gram.shape[1]):
        slope = gram[level, column, later] * inverse
        store(walk.cross, (below, later), load(walk.cross, (level, later)) - cross * slope)
        for other in range(later, gram.shape[1]):
            gram[below, later, other] = (
                gram[level, later, other] - slope * gram[level, column, other]
            )


@inline
def _start_sums(problem: Problem, walk: Walk, level: int, prior: float, reference: Floats) -> None:
    unexplained = load(walk.unexplained, level)
    mass = half_power(load(reference, 0) / unexplained, problem.dof) * prior
    mass *= load(walk.factor, level)
    store(walk.mass, level, mass)
    store(walk.unexplained_sum, level, mass * unexplained)
    zero = unexplained * 0.0
    for later in range(walk.column[level] + 1, walk.gram.shape[1]):
        store(walk.first, (level, later), zero)
        for other in range(later, walk.gram.shape[1]):
            store(walk.second, (level, later, other), zero)


@inline
def _substitute_back(problem: Problem, walk: Walk, level: int, column: int) -> None:
    """Add the subtree of `column` to its parent's sums.

    In every model of the subtree, the column's coefficient is `marginal`, less the slopes times the
    later coefficients, plus independent noise.
    """
    gram, below, columns = walk.gram, level + 1, walk.gram.shape[1]
    inverse = 1.0 / gram[level, column, column]
    marginal = load(walk.cross, (level, column)) * (problem.shrinkage * inverse)
    mass = load(walk.mass, below)
    unexplained_sum = load(walk.unexplained_sum, below)
    first = marginal * mass
    square = unexplained_sum * (problem.shrinkage / (problem.dof - 2) * inverse)
    for later in range(column + 1, columns):
        slope = gram[level, column, later] * inverse
        later_first = load(walk.first, (below, later))
        product = marginal * later_first
        for other in range(column + 1, columns):
            second = load(walk.second, (below, min(later, other), max(later, other)))
            product -= second * (gram[level, column, other] * inverse)
            if other >= later:
                add_to(walk.second, (level, later, other), second)
        first -= later_first * slope
        square -= product * slope
        add_to(walk.first, (level, later), later_first)
        add_to(walk.second, (level, column, later), product)
    add_to(walk.first, (level, column), first)
    add_to(walk.second, (level, column, column), square + marginal * first)
    add_to(walk.mass, level, mass)
    add_to(walk.unexplained_sum, level, unexplained_sum)
    add_to(walk.included, column, mass)
