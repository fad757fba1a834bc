"""The last few columns of the exact walk, where nearly all the models are, with no loop or index.

This is the recursion of `exact.py` once more, on values in registers rather than in arrays.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.numerics.jit import inline
from bnsp_dask.numerics.lanes import add_to, half_power, loader, store
from bnsp_dask.numerics.unrolling import Traced, unrolled
from bnsp_dask.voxelwise.kernels.problem import SINGULAR

TAIL = 5
WIDTH = 16
load = loader(WIDTH)
_load_many = loader(64)


class _Fork(NamedTuple):
    """The models without the next column, and those with it."""

    without: Any
    within: Any
    inverse: Traced  # of the column's pivot
    slopes: Any
    marginal: Traced


class _Leaf(NamedTuple):
    number: int
    added: int
    factor: Any
    unexplained: Traced


class _Sums(NamedTuple):
    mass: Traced
    unexplained_sum: Traced
    included: Any
    first: Any
    second: Any


@inline
def _unless_singular(pivot: float, value: float) -> float:
    return value if pivot > SINGULAR else 0.0


@inline
def _to_likelihoods(unexplained: Floats, dof: int) -> None:
    """Raise all the models' shares to -dof / 2 together, since each is a long chain of steps."""
    for start in range(0, len(unexplained), 64):
        store(unexplained, start, half_power(1.0 / _load_many(unexplained, start), dof))


def _descend(gram: Any, cross: Any, factors: list[Traced], shrinkage: Traced, at: _Leaf) -> Any:
    if len(cross) == 0:
        return at
    apply, pivot = shrinkage.apply, gram[0, 0]
    inverse = apply(_unless_singular, pivot, apply(np.reciprocal, pivot))
    slopes, marginal = gram[0, 1:] * inverse, cross[0] * (shrinkage * inverse)
    factor = factors[0] * at.factor * apply(_unless_singular, pivot, 1.0)
    within = _Leaf(2 * at.number + 1, at.added + 1, factor, at.unexplained - marginal * cross[0])
    reduced = (gram[1:, 1:] - np.outer(slopes, gram[0, 1:]), cross[1:] - slopes * cross[0])
    return _Fork(
        _descend(
            gram[1:, 1:], cross[1:], factors[1:], shrinkage, at._replace(number=2 * at.number)
        ),
        _descend(*reduced, factors[1:], shrinkage, within),
        inverse,
        slopes,
        marginal,
    )


def _leaves(tree: Any) -> list[_Leaf]:
    return [tree] if isinstance(tree, _Leaf) else _leaves(tree.without) + _leaves(tree.within)


def _ascend(tree: Any, mass_of: Callable[[_Leaf], Traced], noise: Traced) -> _Sums:
    if isinstance(tree, _Leaf):
        mass, nothing = mass_of(tree), np.empty(0, object)
        return _Sums(mass, mass * tree.unexplained, nothing, nothing, nothing.reshape(0, 0))
    without, within = _ascend(tree.without, mass_of, noise), _ascend(tree.within, mass_of, noise)
    first, square = tree.marginal * within.mass, within.unexplained_sum * (noise * tree.inverse)
    products = within.first * tree.marginal
    for later, slope in enumerate(tree.slopes):
        products = products - within.second[later] * slope
        first -= within.first[later] * slope
    for product, slope in zip(products, tree.slopes, strict=True):
        square -= product * slope
    second = np.empty((len(products) + 1,) * 2, object)
    second[0, 0], second[1:, 1:] = square + tree.marginal * first, without.second + within.second
    second[0, 1:] = second[1:, 0] = products
    return _Sums(
        without.mass + within.mass,
        without.unexplained_sum + within.unexplained_sum,
        np.array([within.mass, *(without.included + within.included)]),
        np.array([first, *(without.first + within.first)]),
        second,
    )


@unrolled
def add_tail(
    level: Traced,
    start: Traced,
    shrinkage: Traced,
    dof: Traced,
    reference: Traced,
    scratch: Traced,
    priors: Traced,
    factors: Traced,
    gram: Traced,
    cross: Traced,
    unexplained: Traced,
    *sums: Traced,
) -> None:
    """Add the models that extend the level's own by columns from `start` on, each a whole term."""
    apply, columns = level.apply, [start + offset for offset in range(TAIL)]
    tree = _descend(
        np.array([[gram.at(level, row, column) for column in columns] for row in columns]),
        np.array([apply(load, cross, (level, column)) for column in columns]),
        [apply(load, factors, offset) for offset in range(TAIL)],
        shrinkage,
        _Leaf(0, 0, apply(load, factors, TAIL), apply(load, unexplained, level)),
    )
    scale = apply(operator.truediv, 1.0, apply(load, reference, 0))
    for leaf in _leaves(tree):
        apply(store, scratch, leaf.number * WIDTH, leaf.unexplained * scale)
    apply(_to_likelihoods, scratch, dof)

    def mass_of(leaf: _Leaf) -> Traced:
        return apply(load, scratch, leaf.number * WIDTH) * (priors.at(leaf.added) * leaf.factor)

    found = _ascend(tree, mass_of, shrinkage / (dof - 2))
    mass, unexplained_sum, included, first, second = sums
    apply(add_to, mass, level, found.mass)
    apply(add_to, unexplained_sum, level, found.unexplained_sum)
    for offset, column in enumerate(columns):
        apply(add_to, included, column, found.included[offset])
        apply(add_to, first, (level, column), found.first[offset])
        for later in range(offset, TAIL):
            apply(add_to, second, (level, column, columns[later]), found.second[offset, later])
