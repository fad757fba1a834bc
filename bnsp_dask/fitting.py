"""The one frame that every analysis runs in: open the cohort, begin the store, run, publish."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr

from bnsp_dask.analysis import Analysis, ResultAttributes
from bnsp_dask.cohort.opening import Cohort, open_cohort
from bnsp_dask.errors import StatisticalWarning, warn
from bnsp_dask.execution.runner import Runner
from bnsp_dask.options import CohortInput, Execution, Output
from bnsp_dask.storage.beginning import identify
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.opening import open_store


class BaseFit(ABC):
    """One run of an analysis, made from a cohort (or None) and the settings.

    Making it does every check that needs no bulk data, and writes nothing: a dry run stops there.
    """

    cohort: Cohort
    size: str  # of the work, in words
    task_bytes: int  # the memory that the largest task needs
    cautions: Sequence[str] = ()  # what is worth knowing before the work starts

    @property
    def inputs(self) -> str:
        """A digest of what decides the result, the settings aside."""
        return self.cohort.store.fingerprint

    def check_values(self) -> None:  # noqa: B027  (an analysis may have none)
        """Make the checks that read bulk data. They come before an earlier store is replaced."""

    @abstractmethod
    def run(self, runner: Runner, draft: Draft) -> ResultAttributes:
        """Run the stages, write every variable, and give the root attributes."""


def run_analysis(analysis: Analysis, arguments: Mapping[str, Any]) -> xr.Dataset:
    """Check an analysis's arguments, run or resume it, and open its result with any warnings."""
    settings, output = analysis.settings.among(arguments), Output.among(arguments)
    with Runner(**Execution.among(arguments).model_dump()) as runner:
        out, cohort = Location.of(output.out), None
        if analysis.dimension is not None:
            cohort = open_cohort(CohortInput.among(arguments).cohort, analysis.dimension)
        fit: BaseFit = analysis.load("fit").Fit(cohort, settings)
        for caution in fit.cautions:
            warn(StatisticalWarning(caution))
        identity = identify(analysis.kind, fit.inputs, settings.model_dump())
        reads = [] if cohort is None else [cohort.store.location]
        if draft := runner.begin(
            out, identity, output.overwrite, reads, fit.check_values, fit.task_bytes
        ):
            found = fit.run(runner, draft)
            draft.publish(
                found.model_dump(mode="json", exclude=set(identity), exclude_unset=True)
                | {"seed": settings.seed}
            )
    result = open_store(out.url)
    attributes = analysis.attributes(result)
    for caution in attributes.list_cautions(result):
        if caution not in fit.cautions:
            warn(StatisticalWarning(caution))
    attributes.warn_unless_converged()
    return result
