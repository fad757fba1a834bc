"""The informed sampler: weighted tempered Gibbs (Zanella and Roberts 2019).

Every step flips a term, chosen at the rate (P(in | rest) + floor) / P(its current state | rest).
A state counts with the inverse of its total rate, and contributes conditional probabilities
rather than indicators. Even a certain term is dropped often, and the next step puts back
either it or a term linked to it, which swaps the two.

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
    leads: Floats  # 1 for a term's first column, else 0
    term_of: Integers
    floor: float


@kernel
def average_informed(
    problem: Problem, cross: Floats, tolerance: float, rng: np.random.Generator, out: Averages
) -> None:
    """Sample each voxel until every probability's standard error is within `tolerance`."""
    models = (new_model(problem), new_model(problem))
    padded = len(models[0].diagonal)
    givens = (new_conditionals(problem, padded), new_conditionals(problem, padded))
    choices, tally = (_new_choice(problem, padded), _new_choice(problem, padded)), new_tally(padded)
    uniforms = np.zeros((STEPS_PER_TERM * max(len(problem.log_term_factor), 16), 2))
    for voxel in range(len(cross)):
        start_voxel(models[0], cross, voxel)
        start_voxel(models[1], cross, voxel)
        _fill(problem, models[1], givens[1], int(rng.random() * len(problem.log_term_factor)))
        batches, goal = -1, LEAST_BATCHES  # of each chain, after one of warm-up
        while batches < goal:
            if batches <= 0:
                clear(tally)
            for step in range(len(uniforms)):
                uniforms[step, 0], uniforms[step, 1] = rng.random(), rng.random()
            _run_batches(problem, models, givens, choices, tally, uniforms)
            batches += 1
            if batches == goal and write_averages(tally, out, voxel) > tolerance:
                goal = min(goal + goal // 2, MOST_BATCHES)


@inline
def _fill(problem: Problem, model: Model, given: Conditionals, first: int) -> None:
    """Put in all the terms that fit, short of saturation, where every model is a trap."""
    terms = len(problem.log_term_factor)
    for offset in range(terms):
        term = (first + offset) % terms
        start, stop = problem.term_start[term], problem.term_start[term + 1]
        if 2 * (model.counts[0] + stop - start) <= problem.dof:
            fit_terms(problem, model, given)
            if given.unit_variance[start] > 0:
                flip(problem, model, term)


@jit
def _new_choice(problem: Problem, padded: int) -> Choice:
    terms = len(problem.log_term_factor)
    choice = Choice(
        aligned_zeros((padded,)),
        aligned_zeros((padded,)),
        np.zeros(padded, np.int64),
        FLOOR / terms,
    )
    for term in range(terms):
        choice.leads[problem.term_start[term]] = 1.0
        choice.term_of[problem.term_start[term]] = term
    return choice


@inline
def _run_batches(
    problem: Problem,
    models: tuple[Model, Model],
    givens: tuple[Conditionals, Conditionals],
    choices: tuple[Choice, Choice],
    tally: Tally,
    uniforms: Floats,
) -> None:
    """The two chains step side by side, so that one's divisions run while the other's wait."""
    first_weight, second_weight = 0.0, 0.0
    for step in range(len(uniforms)):
        update_conditionals(problem, models[0], givens[0])
        update_conditionals(problem, models[1], givens[1])
        first, weight = _visit(
            problem, models[0], givens[0], choices[0], tally, 0, uniforms[step, 0]
        )
        first_weight += weight
        second, weight = _visit(
            problem, models[1], givens[1], choices[1], tally, 1, uniforms[step, 1]
        )
        second_weight += weight
        flip(problem, models[0], first)
        flip(problem, models[1], second)
    close_batch(tally, 0, first_weight, 0)
    close_batch(tally, 1, second_weight, 1)


@inline
def _visit(
    problem: Problem,
    model: Model,
    given: Conditionals,
    choice: Choice,
    tally: Tally,
    chain: int,
    uniform: float,
) -> tuple[int, float]:
    """Count the chain's state. Returns the term to flip next, and the state's weight."""
    total, weight = _set_rates(model, given, choice), 0.0
    if total < HUGE * choice.floor / 2:
        weight = 1.0 / total
        for start in range(0, len(choice.rates), WIDTH):
            odds = load(given.odds, start)
            count(tally, given, chain, start, odds / (1.0 + odds) * weight)
    else:
        total = _set_extreme_rates(problem, model, given, choice)
    return choice.term_of[_pick(choice.rates, uniform * total)], weight


@inline
def _set_rates(model: Model, given: Conditionals, choice: Choice) -> float:
    total = load(choice.leads, 0) * 0.0
    for start in range(0, len(choice.rates), WIDTH):
        odds = load(given.odds, start)
        adding = odds + (1.0 + odds) * choice.floor
        rate = if_above(load(model.inside, start), 0.0, adding / odds, adding)
        rate = if_above(odds, 0.0, rate * load(choice.leads, start), 0.0)
        store(choice.rates, start, rate)
        total += rate
    return lane_sum(total)


@inline
def _set_extreme_rates(
    problem: Problem, model: Model, given: Conditionals, choice: Choice
) -> float:
    """Rates through logs, for a state so improbable that it has no weight but only a way out."""
    highest = 0.0
    for column in range(len(choice.rates)):
        log_rate = -math.inf
        if choice.rates[column] > 0:
            log_odds = problem.dof / 2 * math.log(given.root[column])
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
        own = load(rates, start)
        passed += if_above(running_sums(own) + before, target, 0.0, 1.0)
        before += lane_sum(own)
    # Rounding may leave some of the target over; a column with no rate is never chosen.
    chosen = min(int(lane_sum(passed)), len(rates) - 1)
    while chosen > 0 and not rates[chosen] > 0:
        chosen -= 1
    return chosen
