"""Choosing a fit's prior, search and pooling, and estimating its memory."""

import math
from typing import Any

import numpy as np

from bnsp_dask.errors import BnspError, named
from bnsp_dask.spaces.space import Space
from bnsp_dask.storage.variables import CHUNKS
from bnsp_dask.voxelwise import checks
from bnsp_dask.voxelwise.averaging import (
    MOST_EXACT_COLUMNS,
    MOST_EXACT_TERMS,
    Averaging,
    few_enough_to_enumerate,
)
from bnsp_dask.voxelwise.flipping import MOST_KEPT
from bnsp_dask.voxelwise.kernels.maps import MAPS_AT_ONCE
from bnsp_dask.voxelwise.neighbours import MOST_PROBES
from bnsp_dask.voxelwise.settings import VoxelwiseSettings
from bnsp_dask.voxelwise.sums import Regressors
from bnsp_dask.voxelwise.variables import TERMS_TO_A_FILE


def task_bytes(
    subjects: int, space: Space, regressors: Regressors, settings: VoxelwiseSettings
) -> int:
    """Estimate the largest task's memory: a block of voxels, or some whole maps of a term."""
    columns, widest = len(regressors.lengths), int(regressors.widths.max())
    values = min(space.size, CHUNKS["voxel"]) * 12 * subjects
    block = (
        min(space.size, CHUNKS["voxel"]) * 280 * columns
        + 40 * min(columns, TERMS_TO_A_FILE) * space.size
    )
    if not (settings.tests_terms or settings.familywise):
        return values + block
    neighbours = space.count_neighbours(settings.smoothing) if settings.pools else 0
    by_level = 3 * columns if regressors.nesting.is_dependent else 0
    maps = columns + by_level + 2 * min(subjects, MOST_PROBES) + 4 * max(MAPS_AT_ONCE, 16 * widest)
    kept = 5 * subjects if subjects * space.size <= MOST_KEPT else 0
    return values + max(block, space.size * (4 * maps + 12 * neighbours + kept))


def choose_averaging(regressors: Regressors, settings: VoxelwiseSettings) -> Averaging:
    inclusion = settings.prior
    paper, terms = settings.preset == "paper", len(regressors.term_start) - 1
    method = settings.method or ("birth-death" if paper else "auto")
    if method == "exact" and not few_enough_to_enumerate(regressors.term_start):
        raise BnspError(
            f"The exact method takes at most {MOST_EXACT_TERMS} terms in {MOST_EXACT_COLUMNS} "
            f"columns; here are {terms} in {len(regressors.lengths)}. "
            f"Use {named('method', 'informed')}."
        )
    if settings.diagnostics and method != "birth-death":
        raise BnspError(
            f"{named('diagnostics', True)} describes the paper's chain. "
            f"Add {named('method', 'birth-death')}."
        )
    if settings.compare:
        checks.require_full_model(regressors)
    prior: Any = inclusion if isinstance(inclusion, str) else np.full(terms, inclusion)
    # A learned prior averages only over terms that each add to the others.
    collinear = inclusion != "learned" and bool(checks.collinear_terms(regressors).any())
    return Averaging(
        inclusion=prior,
        method=method,
        g=settings.g or 0.0,
        least_g=float(terms**2) if paper else 0.0,
        least_subjects=math.ceil(round(settings.min_coverage * len(regressors.matrix), 6)),
        prefer_exact=collinear,
        diagnostics=settings.diagnostics,
    )


def pooling_scales(space: Space, settings: VoxelwiseSettings) -> list[float]:
    """List the sds over which neighbours are pooled. There may be none."""
    scales = space.scales(settings.smoothing)
    if not scales and (settings.spatial or settings.smoothing):
        raise BnspError(f"There are no neighbours to pool evidence over in {space.contents}.")
    if settings.smoothing and not settings.pools:
        raise BnspError(
            f"{named('smoothing')} needs spatial pooling, which is off. "
            f"Add {named('spatial', True)}."
        )
    return scales if settings.pools else []
