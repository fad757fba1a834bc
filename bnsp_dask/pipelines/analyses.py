"""The analyses that a pipeline file can list: how each is set, checked and run."""

from collections.abc import Callable
from typing import Any, NamedTuple

from bnsp_dask.design.participants import Participants
from bnsp_dask.network.fit import fit_network
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.network.subjects import select_subjects
from bnsp_dask.options import Settings
from bnsp_dask.pipelines.study import StudySettings, study
from bnsp_dask.pipelines.validation import ValidationSettings, plan_folds, validate
from bnsp_dask.storage.variables import chunk_count
from bnsp_dask.voxelwise.fit import fit_voxelwise
from bnsp_dask.voxelwise.planning import set_up
from bnsp_dask.voxelwise.settings import VoxelwiseSettings


class Outline(NamedTuple):
    """All that is needed to check an analysis of a cohort that may not be written yet."""

    participants: Participants
    width: int  # edges or voxels
    grid: Any


class Analysis(NamedTuple):
    settings: type[Settings]
    cohorts: tuple[str, ...]  # the kinds of ingest that it takes
    check: Callable[[Any, Any], str]  # gives the size of the work, in words
    fit: Callable[..., Any]


def _check_network(cohort: Outline, settings: NetworkSettings) -> str:
    subjects = len(select_subjects(cohort.participants, settings).response)
    sweeps = settings.warmup + (settings.draws or settings.max_draws)
    return (
        f"{subjects:,} subjects, {cohort.width:,} edges, {settings.chains} chains of "
        f"{'' if settings.draws else 'at most '}{sweeps:,} sweeps"
    )


def _check_validation(cohort: Outline, settings: ValidationSettings) -> str:
    subjects = len(plan_folds(cohort.participants, settings)[1])
    fits = len(settings.methods) * settings.repeats * settings.folds
    return f"{subjects:,} subjects, {cohort.width:,} edges, {fits:,} fits"


def _check_voxelwise(cohort: Outline, settings: VoxelwiseSettings) -> str:
    setup = set_up(cohort.participants, cohort.grid, cohort.width, settings)
    return (
        f"{setup.used.sum():,} subjects, {len(setup.terms.widths)} terms, {cohort.width:,} voxels "
        f"in {chunk_count('voxel', cohort.width)} blocks"
    )


def _check_study(cohort: object, settings: StudySettings) -> str:
    cases, repeats, methods = settings.shape
    return (
        f"{cases} cases, {repeats} repeats, {methods} methods: {cases * repeats * methods:,} fits"
    )


ANALYSES = {
    "study": Analysis(StudySettings, (), _check_study, study),
    "network": Analysis(NetworkSettings, ("connectomes",), _check_network, fit_network),
    "validate": Analysis(ValidationSettings, ("connectomes",), _check_validation, validate),
    "voxelwise": Analysis(
        VoxelwiseSettings, ("images", "table", "simulated"), _check_voxelwise, fit_voxelwise
    ),
}
