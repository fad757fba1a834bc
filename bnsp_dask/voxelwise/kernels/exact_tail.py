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
    own: Traced


class _Leaf(NamedTuple):
    number: int
    added: int
    factor: Any
    spread: Traced


class _Sums(NamedTuple):
    weight: Traced
    weighted_spread: Traced
    included: Any
    first: Any
    second: Any


@inline
def _unless_singular(pivot: float, value: float) -> float:
    return value if pivot > SINGULAR else 0.0


@inline
def _to_likelihoods(spreads: Floats, dof: int) -> None:
    """All the models together, because one model's power is a long chain of dependent steps."""
    for start in range(0, len(spreads), 64):
        store(spreads, start, half_power(1.0 / _load_many(spreads, start), dof))


def _descend(gram: Any, cross: Any, factors: list[Traced], shrinkage: Traced, at: _Leaf) -> Any:
    if len(cross) == 0:
        return at
    apply, pivot = shrinkage.apply, gram[0, 0]
    inverse = apply(_unless_singular, pivot, apply(np.reciprocal, pivot))
    slopes, own = gram[0, 1:] * inverse, cross[0] * (shrinkage * inverse)
    factor = apply(_unless_singular, pivot, factors[0] * at.factor)
    within = _Leaf(2 * at.number + 1, at.added + 1, factor, at.spread - own * cross[0])
    left = (gram[1:, 1:] - np.outer(slopes, gram[0, 1:]), cross[1:] - slopes * cross[0])
    return _Fork(
        _descend(
            gram[1:, 1:], cross[1:], factors[1:], shrinkage, at._replace(number=2 * at.number)
        ),
        _descend(*left, factors[1:], shrinkage, within),
        inverse,
        slopes,
        own,
    )


def _leaves(tree: Any) -> list[_Leaf]:
    return [tree] if isinstance(tree, _Leaf) else _leaves(tree.without) + _leaves(tree.within)


def _ascend(tree: Any, weigh: Callable[[_Leaf], Traced], noise: Traced) -> _Sums:
    if isinstance(tree, _Leaf):
        weight, nothing = weigh(tree), np.empty(0, object)
        return _Sums(weight, weight * tree.spread, nothing, nothing, nothing.reshape(0, 0))
    without, within = _ascend(tree.without, weigh, noise), _ascend(tree.within, weigh, noise)
    first, square = tree.own * within.weight, within.weighted_spread * (noise * tree.inverse)
    products = within.first * tree.own
    for later, slope in enumerate(tree.slopes):
        products = products - within.second[later] * slope
        first -= within.first[later] * slope
    for product, slope in zip(products, tree.slopes, strict=True):
        square -= product * slope
    second = np.empty((len(products) + 1,) * 2, object)
    second[0, 0], second[1:, 1:] = square + tree.own * first, without.second + within.second
    second[0, 1:] = second[1:, 0] = products
    return _Sums(
        without.weight + within.weight,
        without.weighted_spread + within.weighted_spread,
        np.array([within.weight, *(without.included + within.included)]),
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
    spread: Traced,
    *sums: Traced,
) -> None:
    """Add the models that extend the level's own by columns from `start` on, each a whole term."""
    apply, columns = level.apply, [start + offset for offset in range(TAIL)]
    tree = _descend(
        np.array([[gram.at(level, row, column) for column in columns] for row in columns]),
        np.array([apply(load, cross, (level, column)) for column in columns]),
        [factors.at(offset) for offset in range(TAIL)],
        shrinkage,
        _Leaf(0, 0, 1.0, apply(load, spread, level)),
    )
    scale = apply(operator.truediv, 1.0, apply(load, reference, 0))
    for leaf in _leaves(tree):
        apply(store, scratch, leaf.number * WIDTH, leaf.spread * scale)
    apply(_to_likelihoods, scratch, dof)

    def weigh(leaf: _Leaf) -> Traced:
        return apply(load, scratch, leaf.number * WIDTH) * (priors.at(leaf.added) * leaf.factor)

    found = _ascend(tree, weigh, shrinkage / (dof - 2))
    weight, weighted_spread, included, first, second = sums
    apply(add_to, weight, level, found.weight)
    apply(add_to, weighted_spread, level, found.weighted_spread)
    for offset, column in enumerate(columns):
        apply(add_to, included, column, found.included[offset])
        apply(add_to, first, (level, column), found.first[offset])
        for later in range(offset, TAIL):
            apply(add_to, second, (level, column, columns[later]), found.second[offset, later])
