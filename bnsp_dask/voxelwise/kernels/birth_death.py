"""The paper's chain: propose to flip a random term, accept by Metropolis, and count visits."""

import numpy as np

from bnsp_dask.numerics.jit import Floats, inline, kernel
from bnsp_dask.voxelwise.kernels.conditionals import (
    Conditionals,
    new_conditionals,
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


@kernel
def average_birth_death(
    problem: Problem, cross: Floats, rng: np.random.Generator, out: Averages
) -> None:
    model = new_model(problem)
    padded = len(model.diagonal)
    given, tally = new_conditionals(problem, padded), new_tally(padded)
    uniforms = np.zeros(BATCH_STEPS)
    for voxel in range(len(cross)):
        start_voxel(model, cross, voxel)
        for batch in range(WARMUP_BATCHES + KEPT_BATCHES):
            if batch <= WARMUP_BATCHES:
                clear(tally)
            for step in range(BATCH_STEPS):
                uniforms[step] = rng.random()
            _run_batch(problem, model, given, tally, uniforms)
            close_batch(tally, float(BATCH_STEPS), int(batch >= WARMUP_BATCHES + KEPT_BATCHES // 2))
        write_averages(tally, out, voxel)


@inline
def _run_batch(
    problem: Problem, model: Model, given: Conditionals, tally: Tally, uniforms: Floats
) -> None:
    terms, step = len(problem.log_term_factor), 0
    while step < len(uniforms):
        update_conditionals(problem, model, given)
        arrived, term, accepted = step, 0, False
        while step < len(uniforms) and not accepted:
            # The whole part picks the term, and the fraction is an independent uniform number.
            scaled = uniforms[step] * terms
            term = min(int(scaled), terms - 1)
            column, uniform = problem.term_start[term], scaled - term
            odds = given.odds[column]
            accepted = uniform * odds < 1 if model.inside[column] else uniform < odds
            step += 1
        for start in range(0, len(model.diagonal), WIDTH):
            visits = load(model.inside, start) * (step - arrived)
            count(tally, given, start, visits)
        if accepted:
            flip(problem, model, term)
