"""Fit and prediction, averaged over models and for the full model."""

import math
from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.numerics.jit import jit, kernel
from bnsp_dask.numerics.linalg import dot, factorise_tiny, whiten_rows
from bnsp_dask.voxelwise.kernels.birth_death import (
    BATCH_STEPS,
    KEPT_BATCHES,
    WARMUP_BATCHES,
    new_path,
    run_steps,
)
from bnsp_dask.voxelwise.kernels.conditionals import new_conditionals
from bnsp_dask.voxelwise.kernels.heredity import needs_as_bits, update_heredity
from bnsp_dask.voxelwise.kernels.problem import SINGULAR, Problem, most_columns
from bnsp_dask.voxelwise.kernels.swept import new_model, start_voxel
from bnsp_dask.voxelwise.kernels.tally import new_tally

MOST_LISTED_TERMS = 10  # with more, the models are a thinned birth-death chain
THINNING = 40
# A score's entries. After these comes each held-out subject's predictive density.
COLUMNS, LOG_EVIDENCE, DENSITIES = range(3)


class HeldOut(NamedTuple):
    """Subjects to predict, adjusted and scaled as the fitted ones were."""

    columns: Floats  # (subject, column)
    leverage: Floats  # (subject): on the adjustment
    residuals: Floats  # (voxel, subject)


@kernel
def score_models(
    problem: Problem,
    cross: Floats,
    held_out: HeldOut,
    rng: np.random.Generator,
    averaged: Floats,
    full: Floats,
) -> None:
    """Fill the scores `averaged` and `full`, on (voxel, score). A singular full model gets NaN."""
    for voxel in range(len(cross)):
        every_column = np.arange(cross.shape[1])
        if not _score(problem, cross, held_out, voxel, every_column, full[voxel]):
            full[voxel] = math.nan
        if len(problem.log_term_factor) <= MOST_LISTED_TERMS:
            _average_listed(problem, cross, held_out, voxel, averaged[voxel])
        else:
            _average_sampled(problem, cross, held_out, voxel, rng, averaged[voxel])


@jit
def _average_listed(
    problem: Problem, cross: Floats, held_out: HeldOut, voxel: int, out: Floats
) -> None:
    terms = len(problem.log_term_factor)
    members, scores = np.zeros(cross.shape[1], np.int64), np.zeros((2**terms, len(out)))
    log_masses, needs = np.full(2**terms, -math.inf), needs_as_bits(problem)
    for code in range(2**terms):
        columns, size, log_prior = 0, 0, 0.0
        for term in range(terms):
            if needs[term] & ~code == 0:
                log_prior += problem.log_eligible_factor[term]
            elif code >> term & 1:
                log_prior = -math.inf
            if code >> term & 1:
                size, log_prior = size + 1, log_prior + problem.log_term_factor[term]
                for column in range(problem.term_start[term], problem.term_start[term + 1]):
                    members[columns] = column
                    columns += 1
        if _score(problem, cross, held_out, voxel, members[:columns], scores[code]):
            # The terms' factors hold the penalty for size, which the evidence holds too.
            penalty = columns / 2 * math.log1p(-problem.shrinkage)
            log_masses[code] = scores[code, LOG_EVIDENCE] - penalty
            log_masses[code] += log_prior + problem.log_size_factor[size]
    masses = np.exp(log_masses - log_masses.max())
    total = masses.sum()
    for code, mass in enumerate(masses):
        for entry in range(len(out)):
            out[entry] += mass / total * scores[code, entry]


@jit
def _average_sampled(
    problem: Problem,
    cross: Floats,
    held_out: HeldOut,
    voxel: int,
    rng: np.random.Generator,
    out: Floats,
) -> None:
    model = new_model(problem)
    conditionals, tally = new_conditionals(problem, len(model.inside)), new_tally(len(model.inside))
    uniforms, scores, no_path = np.zeros(THINNING), np.zeros(len(out)), new_path(0)
    start_voxel(model, cross, voxel)
    kept = 0
    for draw in range(
        -WARMUP_BATCHES * BATCH_STEPS // THINNING, KEPT_BATCHES * BATCH_STEPS // THINNING
    ):
        run_steps(problem, model, conditionals, tally, no_path, uniforms, rng)
        update_heredity(problem, model.inside, conditionals.heredity)
        if draw >= 0 and not conditionals.heredity.orphans[0]:
            _score(problem, cross, held_out, voxel, model.members[: model.counts[0]], scores)
            kept += 1
            for entry in range(len(out)):
                out[entry] += (scores[entry] - out[entry]) / kept


@jit
def _score(
    problem: Problem, cross: Floats, held_out: HeldOut, voxel: int, members: Integers, out: Floats
) -> bool:
    """One model's scores. Returns False, and leaves `out` alone, if it has no prior mass."""
    size, subjects = len(members), len(held_out.leverage)
    factor, rows = np.zeros((size, size)), np.zeros((subjects + 1, size))
    for at, column in enumerate(members):
        rows[subjects, at] = cross[voxel, column]
        for subject in range(subjects):
            rows[subject, at] = held_out.columns[subject, column]
        for other in range(at, size):
            factor[at, other] = problem.gram[column, members[other]]
    factorise_tiny(factor)
    for at in range(size):
        if size > most_columns(problem) or not factor[at, at] ** 2 > SINGULAR:
            return False
    if size:
        whiten_rows(factor, rows)
    dof, shrinkage, fit = problem.dof, problem.shrinkage, rows[subjects]
    unexplained = 1 - shrinkage * dot(fit, fit)
    out[COLUMNS] = size
    out[LOG_EVIDENCE] = size / 2 * math.log1p(-shrinkage) - dof / 2 * math.log(unexplained)
    constant = math.exp(math.lgamma((dof + 1) / 2) - math.lgamma(dof / 2))
    for subject in range(subjects):
        row = rows[subject]
        width = unexplained * (1 + held_out.leverage[subject] + shrinkage * dot(row, row))
        error = held_out.residuals[voxel, subject] - shrinkage * dot(row, fit)
        student = (1 + error * error / width) ** (-(dof + 1) / 2)
        out[DENSITIES + subject] = constant * student / math.sqrt(math.pi * width)
    return True
