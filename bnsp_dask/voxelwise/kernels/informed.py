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

from bnsp_dask.numerics.jit import Floats, Integers, inline, jit, kernel
from bnsp_dask.numerics.lanes import aligned_zeros, if_above, lane_sum, store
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
LEAST_BATCHES = 16
MOST_BATCHES = 2048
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
    given, tally = new_conditionals(problem, padded), new_tally(padded)
    choice = _new_choice(problem, padded)
    uniforms = np.zeros(STEPS_PER_TERM * max(len(problem.log_term_factor), 16))
    for voxel in range(len(cross)):
        start_voxel(models[0], cross, voxel)
        start_voxel(models[1], cross, voxel)
        _fill(problem, models[1], given, int(rng.random() * len(problem.log_term_factor)))
        batch, goal = -2, LEAST_BATCHES  # the chains take turns, and each first warms up
        while batch < goal:
            if batch <= 0:
                clear(tally)
            for step in range(len(uniforms)):
                uniforms[step] = rng.random()
            weight = _run_batch(problem, models[batch % 2], given, choice, tally, uniforms)
            close_batch(tally, weight, batch % 2)
            batch += 1
            if batch == goal and write_averages(tally, out, voxel) > tolerance:
                goal = min(goal + goal // 4 * 2, MOST_BATCHES)


@inline
def _fill(problem: Problem, model: Model, given: Conditionals, first: int) -> None:
    """Put in all the terms that fit, short of saturation, where every model is a trap."""
    terms = len(problem.log_term_factor)
    for offset in range(terms):
        term = (first + offset) % terms
        start, stop = problem.term_start[term], problem.term_start[term + 1]
        if 2 * (model.counts[0] + stop - start) <= problem.freedom:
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
def _run_batch(
    problem: Problem,
    model: Model,
    given: Conditionals,
    choice: Choice,
    tally: Tally,
    uniforms: Floats,
) -> float:
    """Take a step for each uniform number, and return the weight of the states visited."""
    batch_weight = 0.0
    for step in range(len(uniforms)):
        update_conditionals(problem, model, given)
        total = _set_rates(model, given, choice)
        if total < HUGE * choice.floor / 2:
            weight = 1.0 / total
            batch_weight += weight
            for start in range(0, len(choice.rates), WIDTH):
                odds = load(given.odds, start)
                count(tally, given, start, odds / (1.0 + odds) * weight)
        else:
            total = _set_extreme_rates(problem, model, given, choice)
        flip(problem, model, choice.term_of[_pick(choice.rates, uniforms[step] * total)])
    return batch_weight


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
            log_odds = problem.freedom / 2 * math.log(given.root[column])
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
    """The column at which the running sum of the rates passes `target`."""
    chosen = 0
    for column in range(len(rates)):
        # Rounding may leave some of the target over; a column with no rate is never chosen.
        chosen = column if rates[column] > 0 else chosen
        target -= rates[column]
        if target < 0:
            break
    return chosen
