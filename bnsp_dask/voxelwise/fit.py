"""Voxelwise model averaging, from a cohort store to a result store."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bnsp_dask.cohort.opening import Cohort
from bnsp_dask.cohort.values import CohortValues
from bnsp_dask.design.dependence import COMPONENTS
from bnsp_dask.errors import BnspError, listing, named
from bnsp_dask.execution.runner import Runner, Stage
from bnsp_dask.fitting import BaseFit, run_analysis
from bnsp_dask.io.tables import TableLike
from bnsp_dask.options import documented
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.location import PathLike
from bnsp_dask.storage.opening import StoreLike
from bnsp_dask.storage.variables import as_list
from bnsp_dask.voxelwise import checks, planning
from bnsp_dask.voxelwise.averaging import choose_method
from bnsp_dask.voxelwise.comparison import MODELS, TEST_SHARES
from bnsp_dask.voxelwise.evidence import families_behind
from bnsp_dask.voxelwise.posterior import averaged_terms
from bnsp_dask.voxelwise.regressions import by_term, plan_regressions
from bnsp_dask.voxelwise.settings import ANALYSIS, VoxelwiseSettings
from bnsp_dask.voxelwise.stages import Stages
from bnsp_dask.voxelwise.sums import fittable_groups, sum_over_subjects
from bnsp_dask.voxelwise.tasks import Tasks
from bnsp_dask.voxelwise.variables import (
    COMPARISON,
    DEPENDENCE,
    DIAGNOSTICS,
    ESTIMATES,
    FAMILYWISE,
    INTERVALS,
    STANDARDIZED,
    UNFITTED,
    VARIABLES,
    VOXEL_PRIOR,
    Z_SCORE,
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
    contrast: str | Sequence[str] = (),
    where: str | None = None,
    reference: str | Sequence[str] = (),
    groups: str | None = None,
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
    familywise: bool = False,
    permutations: int = 5000,
    diagnostics: bool = False,
    compare: bool = False,
    seed: int = 0,
    participants: TableLike | Sequence[TableLike] | None = None,
    id_column: str | Sequence[str] = (),
    missing: str | float | Sequence[str | float] = (),
    categorical: str | Sequence[str] = (),
    numeric: str | Sequence[str] = (),
    coding: str | None = None,
    genotypes: PathLike | None = None,
    variants: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    keep: str | Sequence[str] = (),
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: PathLike | None = None,
) -> xr.Dataset:
    """Average over all subsets of the terms at each voxel, and map where each term matters.

    Each term is first tested for an effect anywhere. Its prior at each voxel is learned from the
    neighbours, and its map thresholded at a false discovery rate. The same call resumes a fit.

    Parameters
    ----------
    {parameters}

    Returns
    -------
    xarray.Dataset
        The maps. Those from ``term_qvalue`` on are there only where they apply: the paper's preset
        has no tests, and others need a learned prior, dependent scans or an option.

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
            settings, settings.zeros == "value", terms=settings.terms, least_dof=3
        )
        checks.require_groups(design, settings.compare)
        self.regressions = plan_regressions(design, settings.contrast)
        self.terms = by_term([list(each.terms) for each in self.regressions]).tolist()
        self.unweighted = [each.regressors(design) for each in self.regressions]
        self.regressors, self.scales = self.unweighted[0], planning.pooling_scales(space, settings)
        self.design_cautions = checks.regressor_cautions(self.regressors, self.terms, design)
        if settings.tests_terms or settings.familywise:
            behind = by_term([families_behind(each) for each in self.unweighted])
            self.design_cautions += checks.flipping_cautions(behind, self.terms, design.nesting)
        self.cautions = [f"{caution}." for caution in self.design_cautions]
        self.averagings = [planning.choose_averaging(each, settings) for each in self.unweighted]
        self.zeros = settings.zeros or space.zeros
        self.values = CohortValues.of(cohort, design, self.zeros, settings.weighs_scans)
        self.sizes = planning.TaskBytes.of(self.values, space, self.regressors, settings)
        self.task_bytes = max(self.sizes)
        self.size = (
            f"{design.subjects:,} subjects, {len(self.terms)} terms, {space.size:,} {space.units} "
            f"in {len(self.values.blocks)} blocks"
        )

    def check_values(self) -> None:
        values, least = self.values, self.averagings[0].least_subjects
        values.require_clear_zeros()
        for strip in values.strips():
            sums = sum_over_subjects(self.regressors, values.whole(strip))
            if next(fittable_groups(self.regressors, sums, least), None):
                return
        raise BnspError(
            f"No {self.cohort.space.unit} can be fitted: each is constant, or has under {least} "
            f"subjects. See {named('zeros')} and {named('min_coverage')}."
        )

    def run(self, runner: Runner, draft: Draft) -> Attributes:
        self._lay_out(draft)
        space = self.cohort.space
        tasks = Tasks(
            cohort=self.values,
            draft=draft,
            settings=self.settings,
            geometry=tuple(name for name in space.geometry if name in space.labels),
            space_attributes=space.attributes,
            regressions=len(self.regressions),
            dependent=self.design.nesting.is_dependent,
        )
        noise = np.ones(self.design.subjects)
        if self.settings.weighs_scans:
            runner.run(draft, Stage("Weighing scans", 1, tasks.weigh_scans))
            noise = draft.load("noise")["levels"]
        for number, each in enumerate(self.regressions):
            draft.save(f"regressors/{number}", each.regressors(self.design, noise)._asdict())
        weighing_less = self.design.record_weights(draft, noise)
        Stages(runner, tasks, self.unweighted, self.sizes).run(self.averagings)
        screened, learned = tasks.screened(0), draft.load("chances/0")["learned"]
        averaged = averaged_terms(self.regressors, self.averagings[0], screened, learned)
        cautions, pooling = list(self.design_cautions), None
        if self.settings.tests_terms:
            passed = draft.read("term_qvalue") <= self.settings.fdr
            cautions += checks.screening_cautions(screened, self.regressors, self.terms, passed)
            pooling = Pooling(
                smoothing=min(self.scales, default=0),
                scales=self.scales,
                permutations=self.settings.permutations,
                held_fixed=[self.terms[term] for term in screened.held_fixed],
            )
        if self.settings.compare and np.isnan(draft.read("dic", 0)).all():
            cautions.append("no voxel has every subject, so there is nothing to compare")
        return Attributes(
            **draft.identity(),
            **self.design.attributes,
            **self.cohort.space.attributes,
            **_accuracy(draft, len(self.values.blocks)),
            **self._cleaning(draft),
            planted=self.cohort.attributes.get("planted"),
            scans_weighing_less=weighing_less,
            zeros=self.zeros,
            g=self.averagings[0].g_for(self.design.subjects),
            parents=self.design.parents,
            inclusion=self.settings.prior,
            method=choose_method(
                np.cumsum([0, *self.regressors.widths[averaged]]), self.averagings[0]
            ),
            pooling=pooling,
            cautions=cautions,
        )

    def _cleaning(self, draft: Draft) -> dict[str, Any]:
        """Count the wild values that were set aside, and the zeros that were fitted."""
        strips = [draft.load(f"read/{x.start}", ("wild", "zeros")) for x in self.values.strips()]
        subjects, ids = np.concatenate([each["wild"] for each in strips]), self.design.table.index
        wild = pd.Series(np.bincount(subjects, minlength=len(ids)), ids)
        if wild.any():
            worst = wild[wild > 0].sort_values(ascending=False, kind="stable")
            listed = listing(f"{who} ({count:,})" for who, count in worst.items())
            logger.warning("Lone values far from all others are taken as missing: %s.", listed)
        return {"wild_values": int(wild.sum()), "zeros_fitted": sum(x["zeros"] for x in strips)}

    def _lay_out(self, draft: Draft) -> None:
        """Write the labels, and make the empty maps that the options call for."""
        coded, settings, space = self.design.terms, self.settings, self.cohort.space
        owners = np.repeat(list(coded.widths), list(coded.widths.values()))
        of_terms = {
            x: np.compress(owners == x, coded.coefficients).tolist() or [x] for x in self.terms
        }
        coefficients = [name for each in of_terms.values() for name in each]
        labels: dict[str, Any] = {"term": self.terms, "coefficient": coefficients}
        labels["other_coefficient"] = coefficients
        wanted = [
            UNFITTED,
            *INTERVALS,
            *STANDARDIZED,
            *ESTIMATES,
            *(entry for entry in VARIABLES if not entry.optional),
        ]
        wanted += [Z_SCORE] if settings.tests_terms else []
        wanted += [VOXEL_PRIOR] if settings.prior == "learned" else []
        wanted += FAMILYWISE if settings.familywise else ()
        wanted += DIAGNOSTICS if settings.diagnostics else ()
        if settings.compare:
            labels |= {"model": MODELS, "test_share": TEST_SHARES}
            wanted += COMPARISON
        if self.design.nesting.is_dependent:
            labels["component"] = COMPONENTS
            wanted += DEPENDENCE
        term_of = [term for term, each in of_terms.items() for _ in each]
        draft.put(space.map_labels | labels | {"term_of": term_of})
        sizes = {"voxel": space.size} | {dim: len(values) for dim, values in labels.items()}
        for entry in wanted:
            draft.create(entry.path, sizes)
        columns = by_term([each.columns.T for each in self.unweighted])
        draft.put({"design_correlation": columns @ columns.T})
        draft.save("unweighted", self.regressors._asdict())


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
