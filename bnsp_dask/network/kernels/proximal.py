"""Penalised regression, for the competitors: accelerated proximal gradient with restarts.

    mean loss + ridge/2 |b|^2 + lasso |b|_1 + group * sum over nodes of |b on the node's edges|

The loss is half the squared error, or the logistic one. The first `free` columns are spared.
"""

import math
from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.numerics.jit import jit, kernel
from bnsp_dask.numerics.linalg import add_combination, project

MOST_STEPS = 5000
MOST_GROUP_PASSES = 50


class Regression(NamedTuple):
    """The data and the loss of a penalised regression."""

    design: Floats  # (column, subject)
    response: Floats
    logistic: bool
    free: int
    free_ridge: float  # keeps the free coefficients finite when they separate the classes
    edge_of: Integers  # (node, node): an edge's number among the penalised columns, or -1
    step: float  # at most one over the loss's largest curvature


class Penalty(NamedTuple):
    """The multiplier of each penalty in the module's equation."""

    ridge: float
    lasso: float
    group: float


@kernel
def minimise(problem: Regression, penalty: Penalty, tolerance: float, estimate: Floats) -> bool:
    """Improve `estimate` in place, until no gradient is left beyond `tolerance`."""
    ahead, new, momentum = estimate.copy(), estimate.copy(), 1.0
    duals = np.zeros(problem.edge_of.shape)
    for _ in range(MOST_STEPS):
        _descend(problem, ahead, new)
        _shrink(problem, penalty, duals, tolerance, new)
        uphill, moved = 0.0, 0.0
        for column in range(len(new)):
            uphill += (ahead[column] - new[column]) * (new[column] - estimate[column])
            moved = max(moved, abs(ahead[column] - new[column]))
        last = 1.0 if uphill > 0 else momentum
        momentum = (1 + math.sqrt(1 + 4 * last * last)) / 2
        for column in range(len(new)):
            ahead[column] = new[column] + (last - 1) / momentum * (new[column] - estimate[column])
            estimate[column] = new[column]
        if moved < tolerance * problem.step:
            return True
    return False


@jit
def _descend(problem: Regression, start: Floats, out: Floats) -> None:
    subjects = len(problem.response)
    errors = np.zeros(subjects)
    add_combination(start, problem.design, 1.0, errors)
    for subject, linear in enumerate(errors):
        fitted = 1 / (1 + math.exp(-linear)) if problem.logistic else linear
        errors[subject] = (fitted - problem.response[subject]) / subjects
    project(problem.design, errors, out)
    for column in range(len(out)):
        out[column] = start[column] - problem.step * out[column]


@jit
def _shrink(
    problem: Regression, penalty: Penalty, duals: Floats, tolerance: float, values: Floats
) -> None:
    """Apply the penalties' proximal maps, which compose in this order (Yuan, Liu and Ye 2011)."""
    step, edges = problem.step, values[problem.free :]
    for column in range(problem.free):
        values[column] /= 1 + step * problem.free_ridge
    for edge, value in enumerate(edges):
        edges[edge] = math.copysign(max(abs(value) - step * penalty.lasso, 0.0), value)
    if penalty.group > 0:
        _shrink_groups(problem.edge_of, step * penalty.group, duals, tolerance * step / 10, edges)
    for edge in range(len(edges)):
        edges[edge] /= 1 + step * penalty.ridge


@jit
def _shrink_groups(
    edge_of: Integers, radius: float, duals: Floats, tolerance: float, edges: Floats
) -> None:
    """Apply the group penalty's proximal map, by block ascent on the dual.

    Every edge is in two groups, so each node in turn takes what it can of its edges' values.
    `duals` holds what each has taken, kept from the last step.
    """
    nodes = len(edge_of)
    for node in range(nodes):
        for other in range(nodes):
            if edge_of[node, other] >= 0:
                edges[edge_of[node, other]] -= duals[node, other]
    for _ in range(MOST_GROUP_PASSES):
        moved = 0.0
        for node in range(nodes):
            squares = 0.0
            for other in range(nodes):
                if edge_of[node, other] >= 0:
                    squares += (edges[edge_of[node, other]] + duals[node, other]) ** 2
            taken = min(1.0, radius / math.sqrt(squares))
            for other in range(nodes):
                edge = edge_of[node, other]
                if edge >= 0:
                    whole = edges[edge] + duals[node, other]
                    moved = max(moved, abs(taken * whole - duals[node, other]))
                    duals[node, other], edges[edge] = taken * whole, (1 - taken) * whole
        if moved < tolerance:
            return
