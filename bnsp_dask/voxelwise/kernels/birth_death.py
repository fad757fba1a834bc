"""The paper's chain: propose to flip a random term, accept by Metropolis, and count visits."""

import math
from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.numerics.jit import inline, jit, kernel
from bnsp_dask.numerics.linalg import dot
from bnsp_dask.voxelwise.kernels.conditionals import (
    Conditionals,
    new_conditionals,
    set_voxel_factors,
    update_conditionals,
)
from bnsp_dask.voxelwise.kernels.problem import Averages, Problem
from bnsp_dask.voxelwise.kernels.swept import WIDTH, Model, flip, load, new_model, start_voxel
from bnsp_dask.voxelwise.kernels.tally import (
    Tally,
    clear,
    close_batch,
    count,
    new_tally,
    write_averages,
)

BATCH_STEPS = 1000
WARMUP_BATCHES = 10
KEPT_BATCHES = 20
BEST_MODELS = 500  # the correlation is over these, as in the R package BMS


class Path(NamedTuple):
    """The states visited, for the diagnostics. With a size of zero, nothing is recorded."""

    terms: Integers  # flipped on leaving the state, or -1
    stays: Floats
    log_odds: Floats  # of the next state against this one
    length: Integers


@jit
def new_path(size: int) -> Path:
    """An empty path, which can hold `size` states."""
    return Path(np.zeros(size, np.int64), np.zeros(size), np.zeros(size), np.zeros(1, np.int64))


@kernel
def average_birth_death(
    problem: Problem,
    cross: Floats,
    log_factors: Floats,
    rng: np.random.Generator,
    out: Averages,
    diagnostics: Floats,
) -> None:
    """Fill `out` from a chain of a set length at each voxel.

    `diagnostics` has no columns, or two: for acceptance and the frequency-likelihood correlation.
    """
    model = new_model(problem)
    padded = len(model.diagonal)
    conditionals, tally = new_conditionals(problem, padded), new_tally(padded)
    uniforms = np.zeros(BATCH_STEPS)
    path = new_path(KEPT_BATCHES * BATCH_STEPS if diagnostics.shape[1] else 0)
    for voxel in range(len(cross)):
        set_voxel_factors(problem, log_factors, voxel, conditionals)
        start_voxel(model, cross, voxel)
        for batch in range(WARMUP_BATCHES + KEPT_BATCHES):
            if batch <= WARMUP_BATCHES:
                clear(tally)
                path.length[0] = 0
            counted = run_steps(problem, model, conditionals, tally, path, uniforms, rng)
            second = int(batch >= WARMUP_BATCHES + KEPT_BATCHES // 2)
            close_batch(tally, chain=0, importance=float(counted), second=second)
        write_averages(tally, out, voxel)
        if diagnostics.shape[1]:
            diagnostics[voxel, 0], diagnostics[voxel, 1] = _diagnose(path)


@jit
def run_steps(
    problem: Problem,
    model: Model,
    conditionals: Conditionals,
    tally: Tally,
    path: Path,
    uniforms: Floats,
    rng: np.random.Generator,
) -> int:
    """Take as many steps as `uniforms`, which is scratch, has room for. Says how many count."""
    for step in range(len(uniforms)):
        uniforms[step] = rng.random()
    return _walk(problem, model, conditionals, tally, path, uniforms)


@inline
def _walk(
    problem: Problem,
    model: Model,
    conditionals: Conditionals,
    tally: Tally,
    path: Path,
    uniforms: Floats,
) -> int:
    terms, step, counted = len(problem.log_term_factor), 0, 0
    while step < len(uniforms):
        update_conditionals(problem, model, conditionals)
        arrived, term, odds, accepted = step, 0, 1.0, False
        while step < len(uniforms) and not accepted:
            # The whole part picks the term, and the fraction is an independent uniform number.
            scaled = uniforms[step] * terms
            term = min(int(scaled), terms - 1)
            column = problem.term_start[term]
            odds_in = conditionals.odds[column]
            odds = 1 / odds_in if model.inside[column] else odds_in
            accepted = scaled - term < odds
            step += 1
        stay = 0 if conditionals.heredity.orphans[0] else step - arrived
        counted += stay
        for start in range(0, len(model.diagonal), WIDTH):
            count(tally, conditionals, 0, start, load(model.inside, start) * stay)
        if len(path.terms):
            at = path.length[0]
            path.terms[at], path.stays[at] = term if accepted else -1, step - arrived
            path.log_odds[at], path.length[0] = math.log(odds) if accepted else 0.0, at + 1
        if accepted:
            flip(problem, model, term)
    return counted


@jit
def _diagnose(path: Path) -> tuple[float, float]:
    """The acceptance rate, and the correlation of the best models' visits with their masses.

    A model is known by the exclusive or of its terms' scrambled numbers.
    """
    numbers = {np.uint64(0): 0}
    visits, log_masses = np.zeros(path.length[0] + 1), np.zeros(path.length[0] + 1)
    key, log_mass, moves = np.uint64(0), 0.0, 0
    for at in range(path.length[0]):
        number = numbers.setdefault(key, len(numbers))
        visits[number] += path.stays[at]
        log_masses[number] = log_mass
        if path.terms[at] >= 0:
            key ^= _scrambled(path.terms[at])
            log_mass, moves = log_mass + path.log_odds[at], moves + 1
    best = np.argsort(-log_masses[: len(numbers)])[:BEST_MODELS]
    frequency, likelihood = visits[best], np.exp(log_masses[best] - log_masses[best[0]])
    frequency -= frequency.mean()
    likelihood -= likelihood.mean()
    norms = math.sqrt(dot(frequency, frequency) * dot(likelihood, likelihood))
    return moves / visits.sum(), dot(frequency, likelihood) / norms


@jit
def _scrambled(term: int) -> np.uint64:
    mixed = np.uint64(term + 1) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    return mixed ^ mixed >> np.uint64(27)
