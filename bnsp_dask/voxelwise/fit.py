"""Voxelwise model averaging, from a cohort store to a result store."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bnsp_dask.arrays import Floats
from bnsp_dask.cohort.opening import Cohort
from bnsp_dask.errors import BnspError, listing, named
from bnsp_dask.execution.runner import Runner, Stage
from bnsp_dask.fitting import BaseFit, run_analysis
from bnsp_dask.io.tables import TableLike
from bnsp_dask.options import documented
from bnsp_dask.spaces.space import MappedSpace
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.location import PathLike
from bnsp_dask.storage.opening import StoreLike
from bnsp_dask.storage.variables import as_list
from bnsp_dask.voxelwise import checks, learning, planning
from bnsp_dask.voxelwise.averaging import choose_method
from bnsp_dask.voxelwise.comparison import MODELS, TEST_SHARES
from bnsp_dask.voxelwise.pooling import permutation_count
from bnsp_dask.voxelwise.screening import Screened
from bnsp_dask.voxelwise.settings import ANALYSIS, VoxelwiseSettings
from bnsp_dask.voxelwise.sums import Regressors, fittable_groups, make_regressors, sum_over_subjects
from bnsp_dask.voxelwise.tasks import LEARNING_TASKS, VoxelwiseTasks
from bnsp_dask.voxelwise.values import CohortValues, in_batches
from bnsp_dask.voxelwise.variables import (
    COMPARISON,
    DIAGNOSTICS,
    POOLING,
    UNFITTED,
    VARIABLES,
    Attributes,
    Pooling,
)

logger = logging.getLogger(__name__)

# A fit has not converged if more than this share of voxels have an error beyond this.
UNSETTLED_SHARE, UNSETTLED_ERROR = 0.01, 0.1


@documented(ANALYSIS.command, as_list(VARIABLES))
def fit_voxelwise(
    cohort: StoreLike,
    terms: str | Sequence[str],
    out: PathLike,
    *,
    adjust: str | Sequence[str] = (),
    fdr: float = 0.10,
    preset: str = "default",
    g: float | None = None,
    inclusion: str | float | None = None,
    method: str | None = None,
    zeros: str | None = None,
    min_coverage: float = 0.8,
    weigh_scans: bool | None = None,
    spatial: bool | None = None,
    smoothing: float | None = None,
    connectivity: int = 26,
    min_cluster: int = 20,
    split_signs: bool = True,
    diagnostics: bool = False,
    compare: bool = False,
    seed: int = 0,
    participants: TableLike | Sequence[TableLike] | None = None,
    id_column: str | Sequence[str] = (),
    missing: str | float | Sequence[str | float] = (),
    categorical: str | Sequence[str] = (),
    numeric: str | Sequence[str] = (),
    coding: str | None = None,
    keep: str | Sequence[str] = (),
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: PathLike | None = None,
) -> xr.Dataset:
    """Average over all subsets of the terms at each voxel, and map where each term matters.

    Each voxel's values are regressed on every subset under Zellner's g-prior. Each term's map is
    then thresholded at a false discovery rate. The same call resumes an interrupted fit.

    Parameters
    ----------
    {parameters}

    Returns
    -------
    xarray.Dataset
        The maps. ``z_score`` needs pooling, and those after it `diagnostics` or `compare`.

        {variables}

    Warns
    -----
    StatisticalWarning
        If terms are linked, collinear or rare, or the selection rule may not hold its level.
    ConvergenceWarning
        If the inclusion probabilities are too uncertain. The result is written all the same.

    References
    ----------
    Azadeh et al. (2016). Integrative Bayesian analysis of neuroimaging-genetic data with
    application to cocaine dependence. NeuroImage.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> maps = bnsp.fit_voxelwise("bnsp-demo/images.zarr", "cocaine", "maps.zarr", adjust="site")
    >>> bool(maps.bnsp.at(x=-22, y=26, z=14).significant.sel(term="cocaine"))
    True
    """
    return run_analysis(ANALYSIS, locals())


class Fit(BaseFit):
    def __init__(self, cohort: Cohort, settings: VoxelwiseSettings) -> None:
        self.cohort, self.settings, space = cohort, settings, cohort.space
        self.design = design = cohort.design(
            settings.zeros == "value", terms=settings.terms, adjust=settings.adjust, least_dof=3
        )
        self.terms = list(design.terms.widths)
        self.regressors = self._make_regressors()
        self.design_cautions = checks.regressor_cautions(self.regressors, design.table[self.terms])
        self.cautions = [f"{caution}." for caution in self.design_cautions]
        self.inclusion = settings.inclusion or (0.5 if settings.preset == "paper" else "learned")
        self.averaging = planning.choose_averaging(self.regressors, settings, self.inclusion)
        self.smoothing, self.zeros = (
            planning.pooling_sd(space, settings),
            settings.zeros or space.zeros,
        )
        self.values = CohortValues(
            cohort.store,
            space.values.name,
            design.rows,
            space.size,
            self.zeros,
            ~design.kept & settings.weighs_scans,
        )
        self.task_bytes = planning.task_bytes(
            len(design.rows), space, self.regressors, self.smoothing
        )
        self.size = (
            f"{design.subjects:,} subjects, {len(self.terms)} terms, {space.size:,} voxels "
            f"in {self.values.blocks} blocks"
        )

    def _make_regressors(self, noise: Floats | None = None) -> Regressors:
        terms, adjustment = self.design.terms, self.design.adjustment
        return make_regressors(terms.matrix, terms.widths.values(), adjustment.matrix, noise)

    def check_values(self) -> None:
        values, least = self.values, self.averaging.least_subjects
        if self.zeros == "by voxel":
            checks.require_rare_zeros(map(values.as_stored, values.some_blocks(16)))
        for block in range(values.blocks):
            sums = sum_over_subjects(self.regressors, in_batches(values.whole(block)))
            if next(fittable_groups(self.regressors, sums, least), None):
                return
        raise BnspError(
            f"No voxel can be fitted: each is constant, or has under {least} subjects. "
            f"See {named('zeros')} and {named('min_coverage')}."
        )

    def run(self, runner: Runner, draft: Draft) -> Attributes:
        self._lay_out(draft)
        space = self.cohort.space
        geometry = space.geometry if isinstance(space, MappedSpace) else ()
        tasks = VoxelwiseTasks(
            self.values, draft, self.settings, geometry, space.attributes, self.smoothing
        )
        noise = np.ones(self.design.subjects)
        if self.settings.weighs_scans:
            runner.run(draft, Stage("Weighing scans", 1, tasks.weigh_scans))
            noise = draft.load("noise")["levels"]
        draft.save("regressors", self._make_regressors(noise)._asdict())
        weighing_less = self.design.record_weights(draft, noise)
        self._run_stages(runner, tasks)
        cautions, pooling = list(self.design_cautions), None
        if self.smoothing is not None:
            screened = Screened(**draft.load("screened"))
            cautions += checks.screening_cautions(screened, self.terms)
            pooling = Pooling(
                smoothing=self.smoothing,
                permutations=permutation_count(self.settings.fdr),
                held_fixed=[self.terms[term] for term in screened.held_fixed],
            )
        if self.settings.compare and np.isnan(draft.read("dic", 0)).all():
            cautions.append("no voxel has every subject, so there is nothing to compare")
        return Attributes(
            **draft.identity(),
            **self.design.attributes,
            **self.cohort.space.attributes,
            **_accuracy(draft, self.values.blocks),
            **self._cleaning(draft),
            planted=self.cohort.attributes.get("planted"),
            scans_weighing_less=weighing_less,
            zeros=self.zeros,
            g=self.averaging.g_for(self.design.subjects),
            inclusion=self.inclusion,
            method=choose_method(self.regressors.term_start, self.averaging),
            pooling=pooling,
            cautions=cautions,
        )

    def _cleaning(self, draft: Draft) -> dict[str, Any]:
        """Count the wild values that were set aside, and the zeros that were fitted."""
        blocks = [draft.load(f"cleaning/{block}") for block in range(self.values.blocks)]
        wild = pd.Series(sum(each["wild"] for each in blocks), self.design.table.index)
        if wild.any():
            worst = wild[wild > 0].sort_values(ascending=False, kind="stable")
            listed = listing(f"{who} ({count:,})" for who, count in worst.items())
            logger.warning("Lone values far from all others are taken as missing: %s.", listed)
        return {"wild_values": int(wild.sum()), "zeros_fitted": sum(b["zeros"] for b in blocks)}

    def _lay_out(self, draft: Draft) -> None:
        """Write the labels, and make the empty maps that the options call for."""
        coded, regressors, settings = self.design.terms, self.regressors, self.settings
        labels: dict[str, Any] = {"term": self.terms, "coefficient": coded.coefficients}
        labels["other_coefficient"] = coded.coefficients
        if settings.compare:
            labels |= {"model": MODELS, "test_share": TEST_SHARES}
        draft.put(
            self.cohort.space.labels
            | labels
            | {"term_of": np.repeat(self.terms, list(coded.widths.values()))}
        )
        sizes = {"voxel": self.cohort.space.size} | {
            dim: len(values) for dim, values in labels.items()
        }
        wanted = [UNFITTED, *(entry for entry in VARIABLES if not entry.optional)]
        wanted += POOLING if self.smoothing else ()
        wanted += DIAGNOSTICS if settings.diagnostics else ()
        wanted += COMPARISON if settings.compare else ()
        for entry in wanted:
            draft.create(entry.path, sizes)
        draft.put(
            {"design_correlation": regressors.gram[regressors.nuisance :, regressors.nuisance :]}
        )
        draft.save("unweighted", regressors._asdict())

    def _run_stages(self, runner: Runner, tasks: VoxelwiseTasks) -> None:
        draft, averaging, blocks = tasks.draft, self.averaging, self.values.blocks
        runner.run(draft, Stage("Reading voxels", blocks, tasks.sum_block))
        for number in range(learning.ROUNDS if self.inclusion == "learned" else 0):
            quick = averaging._replace(method="auto", prefer_exact=False, diagnostics=False)
            task = partial(tasks.learn, quick, number)
            runner.run(draft, Stage(f"Learning the prior, {number + 1}", LEARNING_TASKS, task))
            pip = np.hstack(
                [draft.load(f"learning/{number}-{n}")["pip"] for n in range(LEARNING_TASKS)]
            )
            averaging = averaging._replace(
                inclusion=learning.improve(np.asarray(averaging.inclusion), pip)
            )
        prior = 0.5 if isinstance(averaging.inclusion, str) else averaging.inclusion
        draft.put({"prior_probability": np.broadcast_to(prior, len(self.terms))})
        runner.run(draft, Stage("Fitting voxels", blocks, partial(tasks.fit_block, averaging)))
        if self.smoothing is not None:
            runner.run(draft, Stage("Screening terms", 1, tasks.screen))
        runner.run(draft, Stage("Selecting voxels", len(self.terms), tasks.select))
        if self.settings.compare:
            runner.run(
                draft, Stage("Comparing models", blocks, partial(tasks.compare_block, averaging))
            )


def _accuracy(draft: Draft, blocks: int) -> dict[str, Any]:
    errors = np.concatenate([draft.load(f"errors/{n}")["largest"] for n in range(blocks)])
    errors = errors[np.isfinite(errors)]
    share = np.mean(errors > UNSETTLED_ERROR)
    fault = f"at {share:.0%} of voxels a probability is uncertain by more than {UNSETTLED_ERROR}"
    return {
        "voxels_fitted": len(errors),
        "max_pip_error": float(errors.max()),
        "converged": bool(share <= UNSETTLED_SHARE),
        "convergence_faults": [] if share <= UNSETTLED_SHARE else [fault],
    }
