"""The latent response of a binary trait (Albert and Chib 1993)."""

import math

import numpy as np

from bnsp_dask.network.kernels.paper.state import Data, State, Workspace
from bnsp_dask.numerics.jit import jit
from bnsp_dask.numerics.linalg import dot, whiten_many_rows
from bnsp_dask.numerics.variates import normal_above

# A pass costs far less than the whitening that it needs.
PASSES = 3


@jit
def invert_factor(work: Workspace) -> None:
    """Put the factor's inverse in `spare_factor`, for `update_latent`."""
    for row in range(len(work.factor)):
        for column in range(len(work.factor)):
            work.spare_factor[row, column] = row == column
    whiten_many_rows(work.factor, work.spare_factor)


@jit
def update_latent(data: Data, state: State, work: Workspace, rng: np.random.Generator) -> None:
    """Draw each latent response given the others, with the unstructured part integrated out.

    Given the effects instead, it would hardly move when the classes are separable (Holmes and
    Held 2006).
    """
    rows = len(work.residual)
    directions = work.spare_factor  # how the whitened residual moves with each subject
    for _ in range(PASSES):
        for row, direction in enumerate(directions):
            variance, label = 1 / dot(direction, direction), data.response[row]
            mean = state.response[row] - variance * dot(direction, work.residual)
            sd = math.sqrt(variance)
            drawn = mean + label * sd * normal_above(rng, -label * mean / sd)
            for column in range(rows):
                work.residual[column] += (drawn - state.response[row]) * direction[column]
            state.response[row] = drawn
