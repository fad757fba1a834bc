"""Choosing a fit's prior, search and pooling, and estimating its memory."""

import math
from typing import Any, NamedTuple

import numpy as np

from bnsp_dask.cohort.values import CohortValues
from bnsp_dask.errors import BnspError, named
from bnsp_dask.spaces.space import Space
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
from bnsp_dask.voxelwise.scores import MOST_GROUPS
from bnsp_dask.voxelwise.settings import VoxelwiseSettings
from bnsp_dask.voxelwise.sums import Regressors
from bnsp_dask.voxelwise.variables import TERMS_TO_A_FILE

_SLABS = 2**25  # bytes, for the few voxels that are worked on at once


class TaskBytes(NamedTuple):
    """The memory that each kind of task needs."""

    tile: int  # reads the cohort
    block: int  # averages over models
    selecting: int
    columns: int  # prepares the screening
    screening: int
    term: int  # holds some maps of one term

    @classmethod
    def of(
        cls, values: CohortValues, space: Space, regressors: Regressors, settings: VoxelwiseSettings
    ) -> "TaskBytes":
        (scans, width), voxels = regressors.matrix.shape, space.size
        columns, widest = len(regressors.lengths), int(regressors.widths.max())
        probes, groups = min(scans, MOST_PROBES), min(scans, MOST_GROUPS) * widest
        design, tile = scans * (24 * width + 24 * probes), values.tiles[0].stop
        reading = tile * (10 * len(values.used) + 12 * (groups + 2 * probes + columns)) + _SLABS
        block = values.blocks[0].stop * (280 * columns + scans // 2) + 24 * scans * width
        selecting = 40 * min(columns, TERMS_TO_A_FILE) * voxels
        if not (settings.tests_terms or settings.familywise):
            return cls(reading + design, block, selecting, 0, 0, 0)
        neighbours = space.count_neighbours(settings.smoothing) if settings.pools else 0
        maps = voxels * (16 * max(MAPS_AT_ONCE, 16 * widest) + 9 * neighbours) + design
        by_level = 3 * columns if regressors.nesting.is_dependent else 0
        correlations = columns + by_level + (2 if scans > MOST_PROBES else 1) * probes
        kept = groups if groups * voxels <= MOST_KEPT else 0
        return cls(
            reading + design,
            block,
            selecting,
            scans * (32 * width + 56 * probes),
            maps + 4 * voxels * correlations,
            maps + 4 * voxels * max(kept, 2 * probes),
        )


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
