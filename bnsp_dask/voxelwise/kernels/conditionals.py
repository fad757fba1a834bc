"""Each term's posterior given the current state of all the others, in one vector pass."""

import math
from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.numerics.jit import inline, jit
from bnsp_dask.numerics.lanes import aligned_zeros, half_power, if_above, store
from bnsp_dask.voxelwise.kernels.heredity import Heredity, new_heredity, update_heredity
from bnsp_dask.voxelwise.kernels.problem import SINGULAR, Problem, most_columns
from bnsp_dask.voxelwise.kernels.swept import WIDTH, Model, load, slot_of

# Odds are kept within 1 / HUGE and HUGE, so that sums of them stay finite.
HUGE = 1e150


class Conditionals(NamedTuple):
    """Each term's posterior given the rest, on padded columns. A term's columns share odds."""

    odds: Floats  # of the term being in; zero if it cannot enter
    root: Floats  # odds^(2 / dof), which stays in range at any n
    mean: Floats  # of the coefficient, if the term is in
    mean_square: Floats
    heredity: Heredity
    # Scratch:
    gain: Floats  # change in R^2 on flipping the term
    estimate: Floats  # least-squares coefficient, if the term is in
    unit_variance: Floats  # its entry of the inverse Gram matrix; zero if the term cannot enter
    block: Floats
    # Constants:
    term_root: Floats  # the term's factor^(2 / dof)
    growth_root: Floats  # (terms + 2): the same for the size prior, on growing to that size
    wide_terms: Integers  # those with several columns


@jit
def new_conditionals(problem: Problem, padded: int) -> Conditionals:
    """Allocate the arrays, and fill in the prior's constants."""
    terms = len(problem.log_term_factor)
    term_root, growth_root = aligned_zeros((padded,)), np.ones(terms + 2)
    wide_terms, wide, widest = np.zeros(terms, np.int64), 0, 1
    for term in range(terms):
        start, stop = problem.term_start[term], problem.term_start[term + 1]
        for column in range(start, stop):
            term_root[column] = math.exp(2 * problem.log_term_factor[term] / problem.dof)
        growth = problem.log_size_factor[term + 1] - problem.log_size_factor[term]
        growth_root[term + 1] = math.exp(2 * growth / problem.dof)
        if stop - start > 1:
            wide_terms[wide] = term
            wide, widest = wide + 1, max(widest, stop - start)
    return Conditionals(
        odds=aligned_zeros((padded,)),
        root=aligned_zeros((padded,)),
        mean=aligned_zeros((padded,)),
        mean_square=aligned_zeros((padded,)),
        heredity=new_heredity(problem, padded),
        gain=aligned_zeros((padded,)),
        estimate=aligned_zeros((padded,)),
        unit_variance=aligned_zeros((padded,)),
        block=np.zeros((widest + 1, widest + 1)),
        term_root=term_root,
        growth_root=growth_root,
        wide_terms=wide_terms[:wide],
    )


@inline
def set_voxel_factors(problem: Problem, log_factors: Floats, voxel: int, out: Conditionals) -> None:
    """Put a voxel's own factors into the prior's constants."""
    for term in range(len(problem.log_term_factor)):
        own = log_factors[voxel, term]
        root = math.exp(2 * (problem.log_term_factor[term] + own) / problem.dof)
        for column in range(problem.term_start[term], problem.term_start[term + 1]):
            out.term_root[column] = root
        cost = min(out.heredity.log_cost[term] + own, 0.0)
        out.heredity.orphan_root[term] = math.exp(2 * cost / problem.dof)


@inline
def fit_terms(problem: Problem, model: Model, out: Conditionals) -> None:
    """Set each term's `gain`, `estimate` and `unit_variance`, by least squares given the rest."""
    _fit_single_columns(problem, model, out)
    for index in range(len(out.wide_terms)):
        _fit_wide_term(problem, model, out, out.wide_terms[index])


@inline
def update_conditionals(problem: Problem, model: Model, out: Conditionals) -> None:
    """Set each term's odds and moments, given the model's other terms.

    odds = term factor * ratio of size factors * (unexplained_out / unexplained_in)^(dof / 2)
    """
    fit_terms(problem, model, out)
    update_heredity(problem, model.inside, out.heredity)
    shrinkage, terms = problem.shrinkage, model.counts[1]
    unexplained = 1.0 - shrinkage * model.explained[0]
    for start in range(0, len(model.diagonal), WIDTH):
        inside = load(model.inside, start)
        flipped = unexplained - load(out.gain, start) * shrinkage
        unexplained_in = if_above(inside, 0.0, unexplained, flipped)
        unexplained_out = if_above(inside, 0.0, flipped, unexplained)
        growth = if_above(inside, 0.0, out.growth_root[terms], out.growth_root[terms + 1])
        prior = load(out.term_root, start) * load(out.heredity.root, start) * growth
        root = unexplained_out / unexplained_in * prior
        odds = half_power(root, problem.dof)
        odds = if_above(odds, HUGE, HUGE, if_above(odds, 1 / HUGE, odds, 1 / HUGE))
        unit_variance = load(out.unit_variance, start)
        mean = load(out.estimate, start) * shrinkage
        variance = unexplained_in * unit_variance * (shrinkage / (problem.dof - 2))
        store(out.root, start, root)
        store(out.odds, start, if_above(unit_variance, 0.0, odds, 0.0))
        store(out.mean, start, mean)
        store(out.mean_square, start, mean * mean + variance)


@inline
def _fit_single_columns(problem: Problem, model: Model, out: Conditionals) -> None:
    least = SINGULAR if model.counts[0] < most_columns(problem) else HUGE
    for start in range(0, len(model.diagonal), WIDTH):
        diagonal, cross = load(model.diagonal, start), load(model.cross, start)
        inside, inverse = load(model.inside, start), 1.0 / diagonal
        inverse = if_above(inside, 0.0, inverse, if_above(diagonal, least, inverse, 0.0))
        store(out.gain, start, cross * cross * inverse)
        store(out.estimate, start, if_above(inside, 0.0, cross, cross * inverse))
        store(out.unit_variance, start, if_above(inside, 0.0, 0.0 - diagonal, inverse))


@inline
def _fit_wide_term(problem: Problem, model: Model, out: Conditionals, term: int) -> None:
    """Flip the term within a copy of its own block of the swept matrix."""
    start, block = problem.term_start[term], out.block
    width = problem.term_start[term + 1] - start
    inside = model.inside[start] > 0
    _copy_block(model, start, width, inside, block)
    possible = inside or model.counts[0] + width <= most_columns(problem)
    for pivot in range(width):
        possible = possible and (inside or block[pivot, pivot] > SINGULAR)
        if possible:
            _sweep_block(block, width + 1, pivot)
    for offset in range(width):
        column = start + offset
        out.gain[column] = -block[width, width] if possible else 0.0
        if not inside:
            out.estimate[column] = block[offset, width] if possible else 0.0
            out.unit_variance[column] = -block[offset, offset] if possible else 0.0


@inline
def _copy_block(model: Model, start: int, width: int, inside: bool, block: Floats) -> None:
    """The term's block, bordered by the response."""
    for row in range(width):
        row_slot = slot_of(model, start + row)
        for column in range(width):
            if inside:
                entry = model.rows[row_slot, start + column]
            else:
                entry = model.gram[start + row, start + column]
                for slot in range(model.counts[0]):
                    link = model.gram[start + row, model.members[slot]]
                    entry -= link * model.rows[slot, start + column]
            block[row, column] = entry
        block[row, width] = block[width, row] = model.cross[start + row]
    block[width, width] = 0.0


@inline
def _sweep_block(block: Floats, size: int, pivot: int) -> None:
    inverse = 1.0 / block[pivot, pivot]
    for row in range(size):
        for column in range(size):
            if row != pivot and column != pivot:
                block[row, column] -= block[row, pivot] * block[pivot, column] * inverse
    for other in range(size):
        block[other, pivot] = block[pivot, other] = block[pivot, other] * inverse
    block[pivot, pivot] = -inverse
