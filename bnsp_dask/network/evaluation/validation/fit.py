"""Predicting each subject from a fit that has not seen them. Each method and fold is a task."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.cohort.opening import Cohort
from bnsp_dask.design.new_subjects import code_fold
from bnsp_dask.errors import BnspError, listing, named, refuse_if_any
from bnsp_dask.execution.runner import Runner, Stage
from bnsp_dask.execution.seeds import generator
from bnsp_dask.fitting import run_analysis
from bnsp_dask.io.names import select_columns
from bnsp_dask.io.tables import TableLike
from bnsp_dask.network.evaluation.competitors import COMPETITORS
from bnsp_dask.network.evaluation.folds import assign_folds
from bnsp_dask.network.evaluation.validation.settings import ANALYSIS, ValidationSettings
from bnsp_dask.network.evaluation.validation.tasks import ValidationTasks
from bnsp_dask.network.evaluation.validation.variables import VARIABLES, Attributes
from bnsp_dask.network.likelihoods import Predictions
from bnsp_dask.network.memory import kept_bytes
from bnsp_dask.network.scores import COMPARING, METRICS, varies_within
from bnsp_dask.network.trait import LEAST_DOF, TraitFit
from bnsp_dask.options import documented
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.location import PathLike
from bnsp_dask.storage.metadata import fingerprint
from bnsp_dask.storage.opening import StoreLike
from bnsp_dask.storage.variables import as_list

_LEAST_RESAMPLED = 20  # groups; of fewer, as of sites, the people are resampled
_POOLED = (
    "Most folds test only one value of the trait, so AUC and correlations compare subjects across "
    "folds. That makes them too low, most of all for a weak method, and they get no gain."
)


@documented(ANALYSIS.command, as_list(VARIABLES))
def validate(
    cohort: StoreLike,
    response: str | Sequence[str],
    out: PathLike,
    *,
    adjust: str | Sequence[str] = (),
    where: str | None = None,
    reference: str | Sequence[str] = (),
    likelihood: str | None = None,
    positive: str | float | None = None,
    order: str | Sequence[str | float] = (),
    folds: int = 10,
    repeats: int = 1,
    fold_column: str | None = None,
    permutations: int = 0,
    groups: str | None = None,
    methods: str | Sequence[str] = ("bnsp", "ridge", "lasso", "baseline"),
    rank: int = 5,
    standardize: bool = True,
    weigh_scans: bool | None = None,
    chains: int = 4,
    warmup: int = 1000,
    draws: int | None = None,
    max_draws: int | None = None,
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
) -> Any:
    """Cross-validate network regression beside other methods, all on the same folds.

    Imputing, scaling and tuning use only each fold's training subjects.

    Parameters
    ----------
    {parameters}

    Returns
    -------
    xarray.Dataset
        Every subject's prediction by each method, and the methods' scores. For several traits or
        classes, a dict of such datasets by name.

        {variables}

    Warns
    -----
    ConvergenceWarning
        If some fold's fit has not converged.
    StatisticalWarning
        If a fold tests a level of a covariate that its fit has not seen, or the folds are too
        small to compare subjects within them.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> cv = bnsp.validate(
    ...     "bnsp-demo/connectomes.zarr", "memory", "cv.zarr", folds=3, methods="ridge,baseline"
    ... )
    >>> list(cv.score.to_pandas().columns)
    ['r2', 'mspe', 'coverage', 'interval_length', 'pearson', 'spearman', 'calibration_slope']
    """
    return run_analysis(ANALYSIS, locals())


class Fit(TraitFit):
    settings: ValidationSettings

    def __init__(self, cohort: Cohort, settings: ValidationSettings) -> None:
        super().__init__(cohort, settings)
        self._check_request()
        self.fold = np.array([self._given_folds()] if settings.fold_column else self._draw_folds())
        self.shape = len(settings.methods), len(self.fold), int(self.fold.max()) + 1
        for fold in self.fold:
            self._check_folds(fold)
        permuted = settings.permutations and 1 + settings.permutations
        self.size += f", {self.shape[0] * (len(self.fold) + permuted) * self.shape[2]:,} fits"
        # A fold prepares and samples in one task, and holds its own copy of the subjects.
        self.task_bytes = 2 * self.task_bytes + kept_bytes(
            int(np.bincount(self.fold[0]).max()), settings
        )
        if unseen := {level for _, _, levels in self._adjustments() for level in levels}:
            self.cautions = [
                "Tested by a fit that has not seen it, and so taken as the average level: "
                f"{listing(sorted(unseen))}."
            ]
        self._pooled = not all(varies_within(self.response, fold) for fold in self.fold)
        if self._pooled:
            self.cautions = [*self.cautions, _POOLED]

    @property
    def inputs(self) -> str:
        given = self.settings.fold_column
        return fingerprint(super().inputs, self.fold.tolist()) if given else super().inputs

    def _check_request(self) -> None:
        grouped_by = self.design.grouped_by
        for name in self.settings.methods:
            if COMPETITORS[name].paper:
                self.require_numeric(name)
        if grouped_by in self.design.adjustment.levels:
            raise BnspError(
                f"{grouped_by} cannot be both {named('groups')} and adjusted for: every level "
                "would be tested by a fit that has not seen it."
            )

    def _given_folds(self) -> Integers:
        """Number the folds of the user's column, which must not part relatives or visits."""
        table, name = self.cohort.participants.table, str(self.settings.fold_column)
        column = table.loc[self.design.table.index, select_columns(table.columns, [name])[0]]
        refuse_if_any(column.index[column.isna()], f"Some subjects have no {name}:")
        fold = pd.factorize(column, sort=True)[0]
        if not fold.any():
            raise BnspError(f"{name} gives only one fold.")
        parted = pd.Series(fold).groupby(self.design.nesting.family).transform("nunique") > 1
        refuse_if_any(
            column.index[parted],
            f"The folds of {name} part a person's scans, or one of the {named('groups')}, which "
            "would flatter every method:",
        )
        return fold

    def _draw_folds(self) -> list[Integers]:
        nesting, grouped_by, folds = (
            self.design.nesting,
            self.design.grouped_by,
            self.settings.folds,
        )
        units = "people" if nesting.has_visits else "subjects"
        counts = {f"groups of {grouped_by}" if grouped_by else units: nesting.families}
        if self.likelihood.classifies:
            counts["subjects in the smaller class"] = np.bincount(self.response.astype(int)).min()
        for what, count in counts.items():
            if count < folds:
                raise BnspError(
                    f"There are {folds} folds but only {count} {what}. Lower {named('folds')}."
                )
        streams = (generator(self.settings.seed, "folds", n) for n in range(self.settings.repeats))
        return [
            assign_folds(self.response, self.likelihood.classifies, nesting.family, folds, rng)
            for rng in streams
        ]

    def _check_folds(self, fold: Integers) -> None:
        """Check that every fold tests someone, and leaves enough to fit."""
        groups, given = self.design.nesting.family, self.settings.fold_column
        folds = self.shape[2] if given else self.settings.folds
        needed = 1 + len(self.design.adjustment.coefficients) + LEAST_DOF
        for training in (fold != number for number in range(folds)):
            if training.all():
                raise BnspError(
                    f"The groups are too uneven to fill every fold. Lower {named('folds')}."
                )
            rows = training.sum()
            if self.averaged_within:
                rows = len(np.unique(getattr(self.design.nesting, self.averaged_within)[training]))
            if rows < needed or len(np.unique(groups[training])) < 2:
                raise BnspError(
                    f"Too few subjects: a fold would leave {rows} to fit, and that needs "
                    f"{needed}, from at least two groups. "
                    + ("Use more folds." if given else f"Raise {named('folds')}.")
                )
            if np.ptp(self.response[training]) == 0:
                raise BnspError(
                    "A fold would leave only one value or class of the response to fit."
                )

    def _adjustments(self) -> Iterator[tuple[str, Floats, list[str]]]:
        """Give each fold's name, its adjustment, and the levels that its fit will not have seen."""
        for repeat, number in np.ndindex(self.shape[1:]):
            tested = self.fold[repeat] == number
            yield f"{repeat}-{number}", *code_fold(self.design, tested)

    def run(self, runner: Runner, draft: Draft) -> Attributes:
        settings, nesting, methods = self.settings, self.design.nesting, self.shape[0]
        self.save_subjects(draft)
        units = nesting.family if nesting.families >= _LEAST_RESAMPLED else nesting.person
        draft.save("folds", {"fold": self.fold, "response": self.response, "units": units})
        for name, matrix, _ in self._adjustments():
            draft.save(f"adjustment/{name}", {"adjustment": matrix})
        tasks = ValidationTasks(self.cohort.store, draft, settings, self.likelihood, self.shape)
        runner.run(draft, Stage("Testing folds", int(np.prod(self.shape)), tasks.test_fold))
        runner.run(draft, Stage("Scoring", methods, tasks.score))
        draft.put({"method": settings.methods, "repeat": np.arange(len(self.fold))})
        draft.put(
            {"subject": self.design.table.index, "fold": self.fold, "observed": self.response}
        )
        if settings.permutations:
            count = (1 + settings.permutations) * methods
            runner.run(draft, Stage("Permuting", count, tasks.permute))
            permuted = [draft.load(f"permuted/{task}")["score"] for task in range(count)]
            scores = np.reshape(permuted, (-1, methods))
            draft.put({"permutation_p": np.mean(scores >= scores[0], axis=0)})
        leader = "bnsp" if "bnsp" in settings.methods else settings.methods[0]
        unconverged = self._write_scores(draft, settings.methods.index(leader))
        failures = zip(settings.methods, unconverged, strict=True)
        faults = [f"{name} in {count} folds" for name, count in failures if count]
        return Attributes(
            **draft.identity(),
            **self.attributes,
            gain_of=leader,
            converged=not faults,
            convergence_faults=faults,
        )

    def _write_scores(self, draft: Draft, leader: int) -> Integers:
        """Write the predictions, scores and gains, and count each method's unconverged fits."""
        saved = [draft.load(f"scores/{method}") for method in range(self.shape[0])]
        found = {name: np.array([each[name] for each in saved]) for name in saved[0]}
        scores, metrics = found["scores"], found["metrics"][0].tolist()
        gains = (scores[leader] - scores) * [METRICS[name].better or np.nan for name in metrics]
        if self._pooled:
            gains[..., np.isin(metrics, COMPARING)] = np.nan
        draft.put(Predictions(*np.moveaxis(found["predictions"], 2, 0))._asdict())
        draft.put({"metric": metrics, "unconverged_folds": found["unconverged"]})
        for name, values in (("score", scores), ("gain", gains)):
            ends = [pd.DataFrame(each[1:]).quantile([0.025, 0.975]) for each in values]
            lower, upper = np.moveaxis(np.array(ends), 1, 0)
            draft.put({name: values[:, 0], f"{name}_lower": lower, f"{name}_upper": upper})
        return found["unconverged"]
