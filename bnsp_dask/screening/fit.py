"""A genome-wide screen, from a cohort store and a file of genotypes to a result store."""

import logging
from collections.abc import Sequence

import numpy as np
import xarray as xr
from scipy import special

from bnsp_dask.cohort.genotypes import rows_of
from bnsp_dask.cohort.opening import Cohort
from bnsp_dask.cohort.values import CohortValues
from bnsp_dask.errors import BnspError, listing, named
from bnsp_dask.execution.runner import Runner
from bnsp_dask.fitting import BaseFit, run_analysis
from bnsp_dask.io.genotypes.bulk import read_catalogue
from bnsp_dask.io.ids import bare, person_of
from bnsp_dask.io.tables import TableLike
from bnsp_dask.options import documented
from bnsp_dask.screening.calibration import count_null, effective_tests
from bnsp_dask.screening.rows import LARGEST_FAMILY
from bnsp_dask.screening.settings import ANALYSIS, ScreenSettings
from bnsp_dask.screening.stages import Stages, batch_size
from bnsp_dask.screening.tasks import LEAST_DOF, Tasks
from bnsp_dask.screening.variables import GENOME_WIDE, VARIABLES, Attributes
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.storage.metadata import fingerprint
from bnsp_dask.storage.opening import StoreLike
from bnsp_dask.storage.variables import as_list

logger = logging.getLogger(__name__)

NO_GENOTYPES = "no genotypes"


@documented(ANALYSIS.command, as_list(VARIABLES))
def screen(
    cohort: StoreLike,
    genotypes: PathLike,
    out: PathLike,
    *,
    adjust: str | Sequence[str] = (),
    where: str | None = None,
    reference: str | Sequence[str] = (),
    groups: str | None = None,
    maf: float = 0.01,
    min_count: int = 5,
    max_missing: float = 0.1,
    zeros: str | None = None,
    min_coverage: float = 0.8,
    weigh_scans: bool = True,
    seed: int = 0,
    participants: TableLike | Sequence[TableLike] | None = None,
    id_column: str | Sequence[str] = (),
    missing: str | float | Sequence[str | float] = (),
    categorical: str | Sequence[str] = (),
    numeric: str | Sequence[str] = (),
    coding: str | None = None,
    variants: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    keep: str | Sequence[str] = (),
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: PathLike | None = None,
) -> xr.Dataset:
    """Test every variant of a .bed, .pgen or BGEN file for an effect anywhere in the brain.

    A variant's statistic is its largest correlation with any voxel's normal scores. Its p-value
    allows for that search, in these very images. The same call resumes a screen. `variants` are
    only for `adjust`, to screen again beside some that were found.

    Parameters
    ----------
    {parameters}

    Returns
    -------
    xarray.Dataset
        A row for each variant of the file, with the attributes ``threshold`` and ``inflation``.

        {variables}

    Warns
    -----
    StatisticalWarning
        If the p-values are inflated, as ancestry and unknown relatives would make them.

    References
    ----------
    Huang et al. (2015). FVGWAS: fast voxelwise genome wide association analysis of large-scale
    imaging genetic data. NeuroImage.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> found = bnsp.screen("bnsp-demo/images.zarr", "bnsp-demo/data/genotypes.bed", "screen.zarr")
    >>> bool(found.variant_p.min() < found.threshold)
    True
    """
    return run_analysis(ANALYSIS, locals())


class Fit(BaseFit):
    def __init__(self, cohort: Cohort, settings: ScreenSettings) -> None:
        assert cohort.genotypes is not None
        self.settings, self.catalogue = settings, read_catalogue(cohort.genotypes)
        if self.catalogue.multiallelic.all():
            raise BnspError(f"Every variant of {cohort.genotypes} has several alternative alleles.")
        person = (scans := cohort.participants.table.index).map(person_of)
        rows = rows_of(self.catalogue.samples, person.unique(), cohort.genotypes)
        if len(lacking := scans[~person.map(bare).isin(rows)].difference(list(cohort.unwanted))):
            logger.warning("Not in the genotypes file (%d): %s.", len(lacking), listing(lacking))
        unwanted = {**cohort.unwanted, **dict.fromkeys(lacking, NO_GENOTYPES)}
        self.cohort, space = cohort._replace(unwanted=unwanted), cohort.space
        self.design = design = self.cohort.design(
            settings, settings.zeros == "value", least_dof=LEAST_DOF
        )
        first = np.unique(design.nesting.person, return_index=True)[1]
        if (largest := np.bincount(design.nesting.family[first]).max()) > LARGEST_FAMILY:
            raise BnspError(
                f"A screen's {named('groups')} are families of up to {LARGEST_FAMILY} people, and "
                f"one {design.grouped_by} has {largest}. Put a site in {named('adjust')}."
            )
        self.samples = np.array([rows[bare(person_of(who))] for who in design.table.index[first]])
        self.zeros = settings.zeros or space.zeros
        self.values = CohortValues.of(self.cohort, design, self.zeros, settings.weigh_scans)
        self.size = (
            f"{design.subjects:,} subjects, {len(self.catalogue.variants):,} variants, "
            f"{space.size:,} {space.units}"
        )
        strip = self.values.strips()[0]
        drawn = count_null(len(self.catalogue.variants)) * strip.stop // space.size
        vectors = 14 * strip.stop + max(10 * batch_size(len(first)), 16 * drawn)
        self.task_bytes = len(design.rows) * (vectors + 40 * design.adjustment.matrix.shape[1])
        self.task_bytes += 2**28 if design.nesting.has_relatives else 2**26

    @property
    def inputs(self) -> str:
        return fingerprint(super().inputs, self.catalogue.digest)

    def check_values(self) -> None:
        self.values.require_clear_zeros()

    def run(self, runner: Runner, draft: Draft) -> Attributes:
        design, space, file = self.design, self.cohort.space, self.catalogue.file
        runner.require_visible(Location.of(file.path))
        draft.save("design", {"adjustment": design.adjustment.matrix})
        draft.save("people", {"samples": self.samples, **design.nesting._asdict()})
        tasks = Tasks(self.values, file, draft, self.settings)
        stages = Stages(runner, tasks, self.catalogue, design.nesting.people)
        found = stages.run()
        tested, peaks = found["variant_p"].dropna(), found["peak_voxel"].to_numpy()
        threshold = max(0.05 / len(tested), GENOME_WIDE)
        found["significant"] = found["variant_p"] <= threshold
        for axis in space.map_labels.keys() & set("xyz"):
            found[f"peak_{axis}"] = np.where(peaks < 0, np.nan, space.map_labels[axis][peaks])
        draft.put({**space.map_labels, **self.catalogue.variants, **found})
        return Attributes(
            **draft.identity(),
            **design.attributes,
            **space.attributes,
            converged=True,
            convergence_faults=[],
            scans_weighing_less=design.record_weights(draft, 1 / tasks.rows().inverse_noise),
            genotypes=file.path.name,
            zeros=self.zeros,
            voxels_screened=stages.voxels,
            variants_listed=len(found),
            variants_tested=len(tested),
            threshold=threshold,
            effective_tests=effective_tests(stages.curves, threshold),
            inflation=special.chdtri(1, tested.median()) / special.chdtri(1, 0.5),
            null_variants=stages.null_variants,
        )
