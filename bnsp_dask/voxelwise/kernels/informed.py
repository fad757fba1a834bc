"""The informed sampler: weighted tempered Gibbs (Zanella and Roberts 2019).

Every step flips a term, chosen at the rate (P(in | rest) + floor) / P(its current state | rest).
A state's importance is the inverse of its total rate, and it contributes conditional
probabilities rather than indicators. Even a certain term is dropped often, and the next step puts
back either it or a term linked to it, which swaps the two.

Terms that matter only in threes or more can still form a mode that a chain does not find. So one
chain starts from the empty model and one from a full one, and their disagreement counts as error.
"""

import math
from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.numerics.jit import inline, jit, kernel
from bnsp_dask.numerics.lanes import aligned_zeros, if_above, lane_sum, running_sums, store
from bnsp_dask.voxelwise.kernels.conditionals import (
    HUGE,
    Conditionals,
    fit_terms,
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

STEPS_PER_TERM = 4  # in a batch
LEAST_BATCHES = 8  # of each chain
MOST_BATCHES = 1024
# Shared among the terms. It lets the chain find pairs that matter only together.
FLOOR = 1.0


class Choice(NamedTuple):
    rates: Floats  # (padded column)
    is_first: Floats  # 1 for a term's first column, else 0
    term_of: Integers
    floor: float


@kernel
def average_informed(
    problem: Problem,
    cross: Floats,
    log_factors: Floats,
    tolerance: float,
    rng: np.random.Generator,
    out: Averages,
) -> None:
    """Sample each voxel until every probability's standard error is within `tolerance`."""
    models = (new_model(problem), new_model(problem))
    padded = len(models[0].diagonal)
    conditionals = (new_conditionals(problem, padded), new_conditionals(problem, padded))
    choices, tally = (_new_choice(problem, padded), _new_choice(problem, padded)), new_tally(padded)
    uniforms = np.zeros((STEPS_PER_TERM * max(len(problem.log_term_factor), 16), 2))
    for voxel in range(len(cross)):
        set_voxel_factors(problem, log_factors, voxel, conditionals[0])
        set_voxel_factors(problem, log_factors, voxel, conditionals[1])
        start_voxel(models[0], cross, voxel)
        start_voxel(models[1], cross, voxel)
        _fill(problem, models[1], conditionals[1], int(rng.random() * len(problem.log_term_factor)))
        batches, goal = -1, LEAST_BATCHES  # of each chain, after one of warm-up
        while batches < goal:
            if batches <= 0:
                clear(tally)
            for step in range(len(uniforms)):
                uniforms[step, 0], uniforms[step, 1] = rng.random(), rng.random()
            _run_batches(problem, models, conditionals, choices, tally, uniforms)
            batches += 1
            if batches == goal and write_averages(tally, out, voxel) > tolerance:
                goal = min(goal + goal // 2, MOST_BATCHES)


@inline
def _fill(problem: Problem, model: Model, conditionals: Conditionals, first: int) -> None:
    """Put in all the terms that fit, short of saturation, where every model is a trap."""
    terms = len(problem.log_term_factor)
    for offset in range(terms):
        term = (first + offset) % terms
        start, stop = problem.term_start[term], problem.term_start[term + 1]
        if 2 * (model.counts[0] + stop - start) <= problem.dof:
            fit_terms(problem, model, conditionals)
            if conditionals.unit_variance[start] > 0:
                flip(problem, model, term)


@jit
def _new_choice(problem: Problem, padded: int) -> Choice:
    terms = len(problem.log_term_factor)
    choice = Choice(
        rates=aligned_zeros((padded,)),
        is_first=aligned_zeros((padded,)),
        term_of=np.zeros(padded, np.int64),
        floor=FLOOR / terms,
    )
    for term in range(terms):
        choice.is_first[problem.term_start[term]] = 1.0
        choice.term_of[problem.term_start[term]] = term
    return choice


@inline
def _run_batches(
    problem: Problem,
    models: tuple[Model, Model],
    conditionals: tuple[Conditionals, Conditionals],
    choices: tuple[Choice, Choice],
    tally: Tally,
    uniforms: Floats,
) -> None:
    """Run a batch of both chains in step, so that one's divisions run while the other's wait."""
    first_total, second_total = 0.0, 0.0
    for step in range(len(uniforms)):
        update_conditionals(problem, models[0], conditionals[0])
        update_conditionals(problem, models[1], conditionals[1])
        first, importance = _visit(
            problem, models[0], conditionals[0], choices[0], tally, 0, uniforms[step, 0]
        )
        first_total += importance
        second, importance = _visit(
            problem, models[1], conditionals[1], choices[1], tally, 1, uniforms[step, 1]
        )
        second_total += importance
        flip(problem, models[0], first)
        flip(problem, models[1], second)
    close_batch(tally, chain=0, importance=first_total, second=0)
    close_batch(tally, chain=1, importance=second_total, second=1)


@inline
def _visit(
    problem: Problem,
    model: Model,
    conditionals: Conditionals,
    choice: Choice,
    tally: Tally,
    chain: int,
    uniform: float,
) -> tuple[int, float]:
    """Count the chain's state. Returns the term to flip next, and the state's importance."""
    total, importance = _set_rates(model, conditionals, choice), 0.0
    if total < HUGE * choice.floor / 2:
        importance = 0.0 if conditionals.heredity.orphans[0] else 1.0 / total
        for start in range(0, len(choice.rates), WIDTH):
            odds, pinned = load(conditionals.odds, start), load(conditionals.heredity.pinned, start)
            included = if_above(pinned, 0.0, load(model.inside, start), odds / (1.0 + odds))
            count(tally, conditionals, chain, start, included * importance)
    else:
        total = _set_extreme_rates(problem, model, conditionals, choice)
    return choice.term_of[_pick(choice.rates, uniform * total)], importance


@inline
def _set_rates(model: Model, conditionals: Conditionals, choice: Choice) -> float:
    total = load(choice.is_first, 0) * 0.0
    for start in range(0, len(choice.rates), WIDTH):
        odds = load(conditionals.odds, start)
        adding = odds + (1.0 + odds) * choice.floor
        rate = if_above(load(model.inside, start), 0.0, adding / odds, adding)
        rate = if_above(odds, 0.0, rate * load(choice.is_first, start), 0.0)
        store(choice.rates, start, rate)
        total += rate
    return lane_sum(total)


@inline
def _set_extreme_rates(
    problem: Problem, model: Model, conditionals: Conditionals, choice: Choice
) -> float:
    """Set the rates through logs, for a state so improbable that all it needs is a way out."""
    highest = 0.0
    for column in range(len(choice.rates)):
        log_rate = -math.inf
        if choice.rates[column] > 0:
            log_odds = problem.dof / 2 * math.log(conditionals.root[column])
            if model.inside[column]:
                log_rate = math.log(choice.floor) - log_odds
            else:
                log_rate = math.log1p(choice.floor) + log_odds
        choice.rates[column] = log_rate
        highest = max(highest, log_rate)
    total = 0.0
    for column in range(len(choice.rates)):
        choice.rates[column] = math.exp(choice.rates[column] - highest)
        total += choice.rates[column]
    return total


@inline
def _pick(rates: Floats, target: float) -> int:
    """The column at which the running sum of the rates passes `target`, found with no branch."""
    passed, before = load(rates, 0) * 0.0, 0.0
    for start in range(0, len(rates), WIDTH):
        vector = load(rates, start)
        passed += if_above(running_sums(vector) + before, target, 0.0, 1.0)
        before += lane_sum(vector)
    # Rounding may leave some of the target over; a column with no rate is never chosen.
    chosen = min(int(lane_sum(passed)), len(rates) - 1)
    while chosen > 0 and not rates[chosen] > 0:
        chosen -= 1
    return chosen
