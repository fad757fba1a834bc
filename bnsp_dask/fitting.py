"""The one frame that every analysis runs in: open the cohort, begin the store, run, publish."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr

from bnsp_dask.analysis import Analysis, ResultAttributes
from bnsp_dask.cohort.opening import Cohort, open_cohort, possible_columns_of
from bnsp_dask.cohort.value_codes import require_no_codes
from bnsp_dask.design.design import Design
from bnsp_dask.errors import BnspError, StatisticalWarning, warn
from bnsp_dask.execution.runner import Runner
from bnsp_dask.options import Execution, FitChanges, Output, Settings
from bnsp_dask.storage.beginning import OR_REPLACE, identify
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.metadata import read_attributes
from bnsp_dask.storage.opening import open_published


class BaseFit(ABC):
    """One run of an analysis, made from a cohort (or None) and the settings.

    Making it does every check that needs no bulk data, and writes nothing: a dry run stops there.
    """

    cohort: Cohort
    design: Design
    size: str  # of the work, in words
    task_bytes: int  # the memory that the largest task needs
    cautions: Sequence[str] = ()  # what is worth knowing before the work starts

    @property
    def inputs(self) -> str:
        """A digest of what decides the result, the settings aside."""
        return self.cohort.inputs(self.design)

    def check_values(self) -> None:  # noqa: B027  (an analysis may have none)
        """Make the checks that read bulk data. They come before an earlier store is replaced."""

    @abstractmethod
    def run(self, runner: Runner, draft: Draft) -> ResultAttributes:
        """Run the stages, write every variable, and give the root attributes."""


def identify_run(analysis: Analysis, fit: BaseFit, settings: Settings) -> dict[str, Any]:
    return identify(
        analysis.kind, fit.inputs, settings.model_dump(), settings.chosen, analysis.revision
    )


def changes_since(
    earlier: Mapping[str, Any] | None, analysis: Analysis, fit: BaseFit, settings: Settings
) -> list[str] | None:
    """List how this release computes otherwise than the one that wrote a finished result.

    None if that result is not of the same inputs and settings. An option that is newer than it
    counts as having had its default.
    """
    if earlier is None or (earlier["kind"], earlier["input_fingerprint"]) != (
        analysis.kind,
        fit.inputs,
    ):
        return None
    stored = {
        name: value
        for name, value in earlier["settings"].items()
        if name in analysis.settings.model_fields
    }
    try:
        if analysis.settings.of(stored) != settings:
            return None
    except BnspError:  # today's limits rule them out
        return None
    if (revision := earlier.get("revision", 1)) > analysis.revision:
        return ["it is from a later release"]
    return list(analysis.changes[revision - 1 :])


def run_analysis(analysis: Analysis, arguments: Mapping[str, Any]) -> xr.Dataset:
    """Check an analysis's arguments, run or resume it, and open its result with any warnings."""
    given = analysis.command.check(arguments)
    settings, output, cohort = given[analysis.settings], given[Output], None
    with Runner(**given[Execution].model_dump()) as runner:
        out = Location.of(output.out)
        if analysis.dimension is not None:
            cohort = open_cohort(
                arguments["cohort"],
                analysis.dimension,
                given[FitChanges],
                possible_columns_of(settings),
            )
        fit: BaseFit = analysis.load("fit").Fit(cohort, settings)
        warned: list[str] = []

        def last_check() -> None:
            if cohort is not None:
                require_no_codes(cohort, fit.design.rows)
            fit.check_values()
            _warn_once(fit.cautions, warned)

        earlier = None if output.overwrite else read_attributes(out)
        if changes := changes_since(earlier, analysis, fit, settings):
            raise BnspError(
                f"{out} still opens, but this release would compute it otherwise: "
                f"{'; '.join(changes)}. {OR_REPLACE}"
            )
        identity = identify_run(analysis, fit, settings)
        if earlier is not None and changes is not None:
            identity["fingerprint"] = earlier["fingerprint"]  # format 1 made it another way
        sources = () if cohort is None else cohort.sources
        if draft := runner.begin(
            out,
            identity,
            output.overwrite,
            sources=sources,
            reads=sources[:1],
            last_check=last_check,
            task_bytes=fit.task_bytes,
        ):
            found = fit.run(runner, draft)
            if cohort is not None:
                draft.put(fit.design.variables)
            draft.publish(
                found.model_dump(mode="json", exclude=set(identity), exclude_unset=True)
                | {"seed": settings.seed}
            )
        store = open_published(out)
        if draft is None:
            store.require_files()
    result = store.dataset()
    attributes = analysis.attributes(result)
    _warn_once([*fit.cautions, *attributes.list_cautions(result)], warned)
    attributes.warn_unless_converged()
    return result


def _warn_once(cautions: Sequence[str], warned: list[str]) -> None:
    for caution in cautions:
        if caution not in warned:
            warned.append(caution)
            warn(StatisticalWarning(caution))
