"""One voxel's current model, as the swept Gram matrix (Goodnight 1979).

Only the rows of columns in the model are kept, so that a move costs the model's size times the
number of columns.
"""

from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.numerics.jit import inline, jit
from bnsp_dask.numerics.lanes import aligned_zeros, if_above, loader, store
from bnsp_dask.voxelwise.kernels.problem import Problem

# Rounding error compounds among correlated columns. Past this much, the state is rebuilt.
MOST_DRIFT = 1e-12
WIDTH = 8
load = loader(WIDTH)


class Model(NamedTuple):
    """The Gram matrix, swept on the model's columns. Arrays are padded to whole vectors."""

    gram: Floats  # (column, column), unswept
    rows: Floats  # (slot, column)
    members: Integers  # (slot): the column whose row is there
    inside: Floats  # 1 for a column in the model, else 0
    diagonal: Floats
    unswept_cross: Floats
    cross: Floats  # in the model: the least-squares coefficient; outside: what is left of X'y
    multipliers: Floats  # (slot): scratch
    impulse: Floats  # zeros with a one in the middle; a window on it is a unit vector
    counts: Integers  # columns and terms in the model
    explained: Floats  # R^2
    drift: Floats  # between two ways of computing the pivots


@jit
def new_model(problem: Problem) -> Model:
    """Allocate a model, for `start_voxel` to set."""
    columns = len(problem.gram)
    padded = -(-columns // WIDTH) * WIDTH
    gram = aligned_zeros((padded, padded))
    for row in range(columns):
        for column in range(columns):
            gram[row, column] = problem.gram[row, column]
    impulse = np.zeros(2 * padded)
    impulse[padded] = 1.0
    return Model(
        gram=gram,
        rows=aligned_zeros((padded, padded)),
        members=np.zeros(padded, np.int64),
        inside=aligned_zeros((padded,)),
        diagonal=aligned_zeros((padded,)),
        unswept_cross=aligned_zeros((padded,)),
        cross=aligned_zeros((padded,)),
        multipliers=aligned_zeros((padded,)),
        impulse=impulse,
        counts=np.zeros(2, np.int64),
        explained=np.zeros(1),
        drift=np.zeros(1),
    )


@inline
def start_voxel(model: Model, cross: Floats, voxel: int) -> None:
    """Reset to the empty model, with this voxel's correlations."""
    for column in range(cross.shape[1]):
        model.unswept_cross[column] = cross[voxel, column]
    model.counts[0] = model.counts[1] = 0
    _rebuild(model)


@inline
def _rebuild(model: Model) -> None:
    size, model.counts[0], model.explained[0] = model.counts[0], 0, 0.0
    for column in range(len(model.inside)):
        model.inside[column] = 0.0
        model.diagonal[column] = model.gram[column, column]
        model.cross[column] = model.unswept_cross[column]
    for slot in range(size):
        _sweep_in(model, model.members[slot])
    model.drift[0] = 0.0


@inline
def flip(problem: Problem, model: Model, term: int) -> None:
    """Add the term if it is out, and drop it if it is in."""
    start, stop = problem.term_start[term], problem.term_start[term + 1]
    if model.inside[start]:
        model.counts[1] -= 1
        for column in range(start, stop):
            _sweep_out(model, column)
    else:
        model.counts[1] += 1
        for column in range(start, stop):
            _sweep_in(model, column)
        if model.drift[0] > MOST_DRIFT:
            _rebuild(model)


@inline
def slot_of(model: Model, column: int) -> int:
    """Where in `rows` a column of the model is kept."""
    found = 0
    for slot in range(model.counts[0]):
        found = slot if model.members[slot] == column else found
    return found


@inline
def _sweep_in(model: Model, column: int) -> None:
    size = model.counts[0]
    for start in range(0, len(model.diagonal), WIDTH):
        row = if_above(load(model.inside, start), 0.0, 0.0, load(model.gram, (column, start)))
        for slot in range(size):
            row -= load(model.rows, (slot, start)) * model.gram[column, model.members[slot]]
        store(model.rows, (size, start), row)
    model.drift[0] += abs(model.rows[size, column] - model.diagonal[column])
    _pivot(model, column, size, 1.0)
    model.members[size] = column
    model.counts[0] = size + 1


@inline
def _sweep_out(model: Model, column: int) -> None:
    slot, last = slot_of(model, column), model.counts[0] - 1
    for start in range(0, len(model.diagonal), WIDTH):
        row = load(model.rows, (slot, start))
        store(model.rows, (slot, start), load(model.rows, (last, start)))
        store(model.rows, (last, start), row)
    model.members[slot] = model.members[last]
    model.counts[0] = last
    _pivot(model, column, last, -1.0)


@inline
def _pivot(model: Model, column: int, size: int, sign: float) -> None:
    """Sweep on `column`, whose row lies just after the `size` other rows."""
    padded = len(model.diagonal)
    inverse = 1.0 / model.diagonal[column]
    coefficient = model.cross[column] * inverse
    model.explained[0] += model.cross[column] * coefficient
    for slot in range(size):
        model.multipliers[slot] = model.rows[slot, column] * inverse
    for start in range(0, padded, WIDTH):
        at_pivot = load(model.impulse, padded - column + start)
        row = load(model.rows, (size, start))
        for slot in range(size):
            multiplier = model.multipliers[slot]
            swept = load(model.rows, (slot, start)) - row * multiplier
            store(model.rows, (slot, start), if_above(at_pivot, 0.0, sign * multiplier, swept))
        diagonal = load(model.diagonal, start) - row * row * inverse
        cross = load(model.cross, start) - row * coefficient
        store(model.inside, start, load(model.inside, start) + at_pivot * sign)
        store(model.diagonal, start, if_above(at_pivot, 0.0, -inverse, diagonal))
        store(model.cross, start, if_above(at_pivot, 0.0, sign * coefficient, cross))
        store(model.rows, (size, start), if_above(at_pivot, 0.0, -inverse, row * inverse))
