"""The one frame that every analysis runs in: open the cohort, begin the store, run, publish."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import xarray as xr

from bnsp_dask.analysis import Analysis, ResultAttributes
from bnsp_dask.cohort.opening import Cohort, open_cohort, possible_columns_of
from bnsp_dask.cohort.value_codes import require_no_codes
from bnsp_dask.design.design import Design
from bnsp_dask.errors import BnspError, StatisticalWarning, named, refuse_if_any, warn
from bnsp_dask.execution.runner import Runner
from bnsp_dask.options import Execution, Output, Settings
from bnsp_dask.storage.beginning import OR_REPLACE, identify
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.metadata import WORK, read_attributes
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

    @classmethod
    def split(cls, cohort: Any, settings: Any) -> list[tuple[str, Settings]]:
        """Name the runs, with their settings, if the settings ask for several."""
        return []

    @classmethod  # noqa: B027  (most have none)
    def share(cls, runner: Runner, fits: Sequence[tuple[Any, Draft]]) -> None:
        """Do the work that several such runs have in common, before they run side by side."""

    def goes_further(self, earlier: Mapping[str, Any]) -> bool:
        """Say whether this would carry on from a finished result, given its attributes."""
        return False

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
    revision = earlier.get("revision", 1)
    # Where today's code chooses a value itself, an earlier release may have stored its default.
    open_to_choice = {
        name for name, value in settings if value is None and revision < analysis.revision
    }
    stored = {
        name: value
        for name, value in earlier["settings"].items()
        if name in analysis.settings.model_fields and name not in open_to_choice
    }
    try:
        if analysis.settings.of(stored).chosen != settings.chosen:
            return None
    except BnspError:  # today's limits rule them out
        return None
    if revision > analysis.revision:
        return ["it is from a later release"]
    return list(analysis.changes[revision - 1 :])


def split_runs(
    analysis: Analysis, cohort: Cohort | None, settings: Settings
) -> dict[str, Settings]:
    """Give the settings of each run by a name that suits a folder, or nothing if there is one."""
    parts = analysis.load("fit").Fit.split(cohort, settings)
    names = [re.sub(r"[^\w+-]+", "_", name)[:100] for name, _ in parts]
    counts = Counter(name.casefold() for name in names)
    refuse_if_any(
        (part[0] for name, part in zip(names, parts, strict=True) if counts[name.casefold()] > 1),
        "These would have the same folder, so run them one by one:",
    )
    return {name: part[1] for name, part in zip(names, parts, strict=True)}


def run_analysis(analysis: Analysis, arguments: Mapping[str, Any]) -> Any:
    """Check an analysis's arguments, run or resume it, and open its result with any warnings.

    If the settings ask for several runs, each gets a store in the folder `out`, and a dict of their
    results comes back.
    """
    given = analysis.command.check(arguments)
    settings, output, cohort = given[analysis.settings], given[Output], None
    with Runner(**given[Execution].model_dump()) as runner:
        out = Location.of(output.out)
        if analysis.dimension is not None:
            cohort = open_cohort(
                arguments["cohort"],
                analysis.dimension,
                given[analysis.fit_changes],
                possible_columns_of(settings),
            )
        if parts := split_runs(analysis, cohort, settings):
            runs = _run_several(runner, analysis, cohort, parts, out, output.overwrite)
            return {name: run.result(f"{name}: ") for name, run in runs.items()}
        run = Run(analysis, analysis.load("fit").Fit(cohort, settings), settings, out)
        if draft := run.begin(runner, output.overwrite):
            run.finish(runner, draft)
    return run.result()


class Run:
    """One fit, and the store that it goes into."""

    def __init__(self, analysis: Analysis, fit: BaseFit, settings: Settings, out: Location) -> None:
        self.analysis, self.fit, self.settings, self.out = analysis, fit, settings, out
        self.cohort = None if analysis.dimension is None else fit.cohort
        self.identity = identify_run(analysis, self.fit, settings)
        self._warned: list[str] = []

    def begin(self, runner: Runner, overwrite: bool) -> Draft | None:
        """Start or resume the store, or give None if it is done."""
        earlier = None if overwrite else read_attributes(self.out)
        if changes := changes_since(earlier, self.analysis, self.fit, self.settings):
            raise BnspError(
                f"{self.out} still opens, but this release would compute it otherwise: "
                f"{'; '.join(changes)}. {OR_REPLACE}"
            )
        if earlier is not None and changes is not None:
            self.identity["fingerprint"] = earlier["fingerprint"]  # format 1 made it another way
        sources = () if self.cohort is None else self.cohort.sources
        draft = runner.begin(
            self.out,
            self.identity,
            overwrite,
            sources=sources,
            reads=sources[:1],
            last_check=partial(self._last_check, runner),
            task_bytes=self.fit.task_bytes,
            further=earlier is not None and self.fit.goes_further(earlier),
        )
        if draft is None:
            open_published(self.out).require_files()
        return draft

    def _last_check(self, runner: Runner) -> None:
        if self.cohort is not None:
            require_no_codes(runner, self.cohort, self.fit.design.rows)
        self.fit.check_values()
        _warn_once(self.fit.cautions, self._warned)

    def finish(self, runner: Runner, draft: Draft) -> None:
        found = self.fit.run(runner, draft)
        if self.cohort is not None:
            draft.put(self.fit.design.variables)
        draft.publish(
            found.model_dump(mode="json", exclude=set(self.identity), exclude_unset=True)
            | {"seed": self.settings.seed}
        )

    def result(self, heading: str = "") -> xr.Dataset:
        """Open the result, and give its warnings."""
        result = open_published(self.out).dataset()
        attributes = self.analysis.attributes(result)
        _warn_once([*self.fit.cautions, *attributes.list_cautions(result)], self._warned, heading)
        attributes.warn_unless_converged(heading)
        return result


def _run_several(
    runner: Runner,
    analysis: Analysis,
    cohort: Cohort | None,
    parts: Mapping[str, Settings],
    folder: Location,
    overwrite: bool,
) -> dict[str, Run]:
    if read_attributes(folder, checked=False) or read_attributes(folder / WORK):
        raise BnspError(
            f"{folder} is a store, but this needs a folder for {len(parts)} of them. "
            f"Choose another {named('out')}."
        )
    fit = analysis.load("fit").Fit
    runs = {
        name: Run(analysis, fit(cohort, settings), settings, folder / f"{name}.zarr")
        for name, settings in parts.items()
    }
    finish_together(runner, runs, overwrite)
    return runs


def finish_together(runner: Runner, runs: Mapping[str, Run], overwrite: bool) -> None:
    """Begin some runs, do what those of one analysis share, and finish them side by side."""
    drafts = {name: draft for name, run in runs.items() if (draft := run.begin(runner, overwrite))}
    for kind in dict.fromkeys(type(runs[name].fit) for name in drafts):
        alike = [(runs[x].fit, drafts[x]) for x in drafts if type(runs[x].fit) is kind]
        if len(alike) > 1:
            kind.share(runner, alike)
    calls = {name: partial(runs[name].finish, runner, draft) for name, draft in drafts.items()}
    runner.side_by_side("Fitting", calls)


def _warn_once(cautions: Sequence[str], warned: list[str], heading: str = "") -> None:
    for caution in cautions:
        if caution not in warned:
            warned.append(caution)
            warn(StatisticalWarning(heading + caution))
