"""How the samplers keep an interaction with its parents.

A chain that could add an interaction only after its parents would seldom find one whose parents
have no effect of their own. So a chain may pass through *orphaned* states, where a parent is
missing. Those pay the parent's prior factor all the same, and are never counted.
"""

import math
from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.numerics.jit import inline, jit
from bnsp_dask.numerics.lanes import aligned_zeros
from bnsp_dask.voxelwise.kernels.problem import Problem


class Heredity(NamedTuple):
    """The links' part in each term's prior odds. A root is a factor to the power 2 / dof."""

    # On padded columns, for the current state:
    root: Floats  # what multiplies the term's odds
    pinned: Floats  # 1 if flipping the term would make an orphan
    orphans: Integers  # an array of one
    # On terms:
    missing: Integers  # how many of the terms that it needs are out
    eligible_root: Floats
    orphan_root: Floats  # what an orphan pays for lacking this term
    log_cost: Floats  # the log of that, before the voxel's own factor


@jit
def new_heredity(problem: Problem, padded: int) -> Heredity:
    terms = len(problem.log_term_factor)
    needs, log_cost = np.zeros(terms, np.int64), problem.log_term_factor.copy()
    for link in range(len(problem.links)):
        needs[problem.links[link, 0]] += 1
    for link in range(len(problem.links)):
        if needs[problem.links[link, 0]] == 1:
            log_cost[problem.links[link, 1]] += problem.log_eligible_factor[problem.links[link, 0]]
    root, eligible_root, orphan_root = aligned_zeros((padded,)), np.ones(terms), np.ones(terms)
    for column in range(padded):
        root[column] = 1.0
    for term in range(terms):
        eligible_root[term] = math.exp(2 * problem.log_eligible_factor[term] / problem.dof)
        orphan_root[term] = math.exp(2 * min(log_cost[term], 0.0) / problem.dof)
    pinned, orphans = aligned_zeros((padded,)), np.zeros(1, np.int64)
    return Heredity(root, pinned, orphans, needs, eligible_root, orphan_root, log_cost)


@inline
def update_heredity(problem: Problem, inside: Floats, out: Heredity) -> None:
    """Set `root`, `pinned` and `orphans` for the state whose columns are `inside`."""
    links, start = problem.links, problem.term_start
    if len(links) == 0:
        return
    out.orphans[0] = 0
    for term in range(len(out.missing)):
        out.missing[term], out.root[start[term]], out.pinned[start[term]] = 0, 1.0, 0.0
    for link in range(len(links)):
        out.missing[links[link, 0]] += inside[start[links[link, 1]]] == 0
    for link in range(len(links)):
        child, parent = links[link, 0], links[link, 1]
        child_in, parent_out = inside[start[child]] > 0, inside[start[parent]] == 0
        if parent_out:
            out.root[start[child]] *= out.orphan_root[parent]
            out.pinned[start[child]] = 1.0
        if child_in:
            out.root[start[parent]] /= out.orphan_root[parent]
            out.pinned[start[parent]] = 1.0
        if out.missing[child] == parent_out:  # no other parent is out
            out.root[start[parent]] *= out.eligible_root[child]
        out.orphans[0] += child_in and parent_out
    for term in range(len(out.missing)):
        for column in range(start[term] + 1, start[term + 1]):
            out.root[column], out.pinned[column] = out.root[start[term]], out.pinned[start[term]]


@jit
def needs_as_bits(problem: Problem) -> Integers:
    """Give the terms that each one needs as the bits of a number, for up to 63 terms."""
    needs = np.zeros(len(problem.log_term_factor), np.int64)
    for link in range(len(problem.links)):
        needs[problem.links[link, 0]] |= 1 << problem.links[link, 1]
    return needs
