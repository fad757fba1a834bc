"""What the settings, the preset and the design come to."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bnsp_dask.arrays import Integers
from bnsp_dask.design.coding import Coded, code_terms, select_columns
from bnsp_dask.design.participants import Participants
from bnsp_dask.errors import BnspError, listing
from bnsp_dask.storage.variables import CHUNKS
from bnsp_dask.voxelwise import checks, learning
from bnsp_dask.voxelwise.averaging import (
    MOST_EXACT_COLUMNS,
    MOST_EXACT_TERMS,
    Averaging,
    few_enough_to_enumerate,
)
from bnsp_dask.voxelwise.pooling import MAPS_AT_ONCE
from bnsp_dask.voxelwise.settings import VoxelwiseSettings
from bnsp_dask.voxelwise.smoothing import neighbourhood, voxel_size
from bnsp_dask.voxelwise.sums import Regressors, make_regressors


class Setup(NamedTuple):
    used: Integers  # a mask over the cohort
    left_out: dict[str, str]
    terms: Coded
    adjustment: Coded
    regressors: Regressors
    cautions: list[str]
    inclusion: str | float
    averaging: Averaging
    smoothing: float | None
    task_bytes: int


def set_up(
    participants: Participants, grid: Any, voxels: int, settings: VoxelwiseSettings
) -> Setup:
    """Makes every check that needs no image."""
    table = participants.table
    names, adjust = select_terms(table, settings)
    used, left_out = participants.complete(names + adjust)
    terms, adjustment = code_terms(table[used], names), code_terms(table[used], adjust)
    checks.check_terms(int(used.sum()), terms, adjustment)
    regressors = make_regressors(terms.matrix, terms.widths.values(), adjustment.matrix)
    cautions = checks.regressor_cautions(regressors, table[used][names])
    inclusion = settings.inclusion or (0.5 if settings.preset == "paper" else "learned")
    averaging, smoothing = (
        choose_averaging(regressors, settings, inclusion),
        pooling_sd(grid, voxels, settings),
    )
    memory = _task_bytes(len(used), voxels, regressors, grid, smoothing)
    return Setup(
        used,
        left_out,
        terms,
        adjustment,
        regressors,
        cautions,
        inclusion,
        averaging,
        smoothing,
        memory,
    )


def _task_bytes(
    subjects: int, voxels: int, regressors: Regressors, grid: Any, sd: float | None
) -> int:
    """The largest task holds a block of the images and, to pool, some maps of all the voxels."""
    columns, widest = len(regressors.lengths), int(np.diff(regressors.term_start).max())
    block = min(voxels, CHUNKS["voxel"]) * (12 * subjects + 100 * columns)
    if sd is None:
        return block + 100 * voxels
    neighbours = len(neighbourhood(grid["affine"], sd, voxels)[1])
    return block + voxels * (12 * max(MAPS_AT_ONCE, columns, 17 * widest) + 20 * neighbours)


def select_terms(table: pd.DataFrame, settings: VoxelwiseSettings) -> tuple[list[str], list[str]]:
    """A wildcard among the terms passes over the adjustment covariates."""
    terms, adjust = select_columns(table, settings.terms), select_columns(table, settings.adjust)
    both = [name for name in adjust if name in settings.terms]
    terms = [name for name in terms if name not in adjust]
    if both or not terms:
        raise BnspError(f"{listing(both or adjust)} cannot be both a term and adjusted for.")
    return terms, adjust


def choose_averaging(
    regressors: Regressors, settings: VoxelwiseSettings, inclusion: str | float
) -> Averaging:
    paper, terms = settings.preset == "paper", len(regressors.term_start) - 1
    method = settings.method or ("birth-death" if paper else "auto")
    if method == "exact" and not few_enough_to_enumerate(regressors.term_start):
        raise BnspError(
            f"The exact method takes at most {MOST_EXACT_TERMS} terms in {MOST_EXACT_COLUMNS} "
            f"columns; here are {terms} in {len(regressors.lengths)}. Use --method informed."
        )
    if settings.diagnostics and method != "birth-death":
        raise BnspError("--diagnostics describes the paper's chain. Add --method birth-death.")
    if settings.compare:
        checks.require_full_model(regressors)
    prior: Any = inclusion
    if inclusion == "learned":
        prior = learning.first_guess(terms)
    elif inclusion != "beta-binomial":
        prior = np.full(terms, inclusion)
    # Terms that crowd the subjects are all tangled, but a learned prior keeps models small.
    harmless = inclusion == "learned" and regressors.crowded
    return Averaging(
        inclusion=prior,
        method=method,
        g=settings.g or 0.0,
        least_g=float(terms**2) if paper else 0.0,
        least_subjects=math.ceil(round(settings.min_coverage * len(regressors.matrix), 6)),
        prefer_exact=not harmless and bool(checks.collinear_terms(regressors).any()),
        diagnostics=settings.diagnostics,
    )


def pooling_sd(grid: Any, voxels: int, settings: VoxelwiseSettings) -> float | None:
    """The sd in mm over which evidence is pooled, or None for the Bayesian rule."""
    if grid is None:
        if settings.spatial or settings.smoothing:
            raise BnspError("A table of features has no coordinates to pool evidence over.")
        return None
    if not (settings.preset != "paper" if settings.spatial is None else settings.spatial):
        if settings.smoothing:
            raise BnspError("--smoothing needs spatial pooling, which is off. Add --spatial.")
        return None
    affine = grid["affine"]
    smoothing = settings.smoothing or round(voxel_size(affine), 6)
    neighbourhood(affine, smoothing, voxels)  # refuses what is too wide
    return smoothing
