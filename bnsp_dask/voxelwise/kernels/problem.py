"""What the three kernels take and give.

The adjustment columns are projected out, and every column and response has unit length. So a
voxel is only `cross`, its correlations with the columns, and a model's evidence is

    (1 + g)^(-columns / 2) * unexplained^(-dof / 2),    unexplained = 1 - shrinkage * R^2.

Each kernel also takes `log_factors` on (voxel, term), which add to `log_term_factor` at that voxel.

An interaction is in a model only with its parents. Its prior probability is the one given that they
are in (Chipman 1996), so listing it does not change theirs.
"""

from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.numerics.jit import inline

# A column with less than this share of its variance left is collinear with the model.
SINGULAR = 1e-8


class Problem(NamedTuple):
    """The design and the prior, shared by the voxels that have the same subjects."""

    gram: Floats  # (column, column)
    term_start: Integers  # (term + 1): a term's columns run up to the next term's start
    dof: int  # d: subjects, less the intercept and the adjustment columns
    shrinkage: float  # h = g / (1 + g)
    log_term_factor: Floats  # (term): prior odds of the term, times (1 + g)^(-columns / 2)
    log_size_factor: Floats  # (term + 1): prior mass of a model by its number of terms
    links: Integers  # (link, 2): an interaction, and a term that it needs; parents' parents too
    log_eligible_factor: Floats  # (term): 1 - its probability, if a model has all that it needs


class Averages(NamedTuple):
    """Posterior averages, each on (voxel, column). A term's columns share one probability."""

    inclusion: Floats
    mean: Floats
    mean_square: Floats
    inclusion_error: Floats  # Monte Carlo standard error


def empty_averages(voxels: int, columns: int) -> Averages:
    return Averages(*(np.zeros((voxels, columns)) for _ in Averages._fields))


@inline
def most_columns(problem: Problem) -> int:
    """The largest model's size. Larger ones would leave nothing to measure the noise with."""
    return problem.dof - 2
