"""Predicting each subject from a fit that has not seen them. Each method and fold is a task."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.cohort.opening import Cohort
from bnsp_dask.design.new_subjects import code_fold
from bnsp_dask.errors import BnspError, listing, named
from bnsp_dask.execution.runner import Runner, Stage
from bnsp_dask.execution.seeds import generator
from bnsp_dask.fitting import run_analysis
from bnsp_dask.io.tables import TableLike
from bnsp_dask.network.evaluation.competitors import COMPETITORS
from bnsp_dask.network.evaluation.folds import assign_folds, split_off
from bnsp_dask.network.evaluation.validation.settings import ANALYSIS, ValidationSettings
from bnsp_dask.network.evaluation.validation.variables import VARIABLES, Attributes
from bnsp_dask.network.likelihoods import Likelihood, Predictions
from bnsp_dask.network.memory import kept_bytes
from bnsp_dask.network.model import usable_edges
from bnsp_dask.network.trait import LEAST_DOF, TraitFit, load_sample
from bnsp_dask.options import documented
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.location import PathLike
from bnsp_dask.storage.opening import Published, StoreLike
from bnsp_dask.storage.variables import as_list


@documented(ANALYSIS.command, as_list(VARIABLES))
def validate(
    cohort: StoreLike,
    response: str,
    out: PathLike,
    *,
    adjust: str | Sequence[str] = (),
    where: str | None = None,
    reference: str | Sequence[str] = (),
    positive: str | float | None = None,
    folds: int = 10,
    repeats: int = 1,
    groups: str | None = None,
    methods: str | Sequence[str] = ("bnsp", "ridge", "lasso", "baseline"),
    rank: int = 5,
    standardize: bool = True,
    weigh_scans: bool | None = None,
    chains: int = 4,
    warmup: int = 1000,
    draws: int | None = None,
    max_draws: int = 63_000,
    seed: int = 0,
    participants: TableLike | Sequence[TableLike] | None = None,
    id_column: str | Sequence[str] = (),
    missing: str | float | Sequence[str | float] = (),
    categorical: str | Sequence[str] = (),
    numeric: str | Sequence[str] = (),
    coding: str | None = None,
    exclude: str | Sequence[str] = (),
    keep: str | Sequence[str] = (),
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: PathLike | None = None,
) -> xr.Dataset:
    """Cross-validate network regression beside other methods, all on the same folds.

    Scaling and tuning use only each fold's training subjects.

    Parameters
    ----------
    {parameters}

    Returns
    -------
    xarray.Dataset
        Every subject's prediction by each method, and the methods' scores.

        {variables}

    Warns
    -----
    ConvergenceWarning
        If some fold's fit has not converged.
    StatisticalWarning
        If a fold tests a level of a covariate that its fit has not seen.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> cv = bnsp.validate(
    ...     "bnsp-demo/connectomes.zarr", "memory", "cv.zarr", folds=3, methods="ridge,baseline"
    ... )
    >>> list(cv.score.to_pandas().columns)
    ['r2', 'mspe', 'coverage', 'interval_length']
    """
    return run_analysis(ANALYSIS, locals())


class Fit(TraitFit):
    settings: ValidationSettings

    def __init__(self, cohort: Cohort, settings: ValidationSettings) -> None:
        super().__init__(cohort, settings)
        self._check_request()
        self.fold = np.array([self._split(repeat) for repeat in range(settings.repeats)])
        self.size += f", {np.prod(settings.shape):,} fits"
        # A fold prepares and samples in one task, and holds its own copy of the subjects.
        self.task_bytes = 2 * self.task_bytes + kept_bytes(
            int(np.bincount(self.fold[0]).max()), settings
        )
        if unseen := {level for _, _, levels in self._adjustments() for level in levels}:
            self.cautions = [
                "Tested by a fit that has not seen it, and so taken as the average level: "
                f"{listing(sorted(unseen))}."
            ]

    def _check_request(self) -> None:
        grouped_by, folds = self.design.grouped_by, self.settings.folds
        for name in self.settings.methods:
            if COMPETITORS[name].paper:
                self.require_numeric(name)
        if grouped_by in self.design.adjustment.levels:
            raise BnspError(
                f"{grouped_by} cannot be both {named('groups')} and adjusted for: every level "
                "would be tested by a fit that has not seen it."
            )
        nesting = self.design.nesting
        units = "people" if nesting.has_visits else "subjects"
        counts = {f"groups of {grouped_by}" if grouped_by else units: nesting.families}
        if self.likelihood.classifies:
            counts["subjects in the smaller class"] = np.bincount(self.response.astype(int)).min()
        for what, count in counts.items():
            if count < folds:
                raise BnspError(
                    f"There are {folds} folds but only {count} {what}. Lower {named('folds')}."
                )

    def _split(self, repeat: int) -> Integers:
        """Give each subject a fold, and check that every fold leaves enough to fit."""
        folds, groups, rng = (
            self.settings.folds,
            self.design.nesting.family,
            generator(self.settings.seed, "folds", repeat),
        )
        fold = assign_folds(self.response, self.likelihood.classifies, groups, folds, rng)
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
                    f"{needed}, from at least two groups. Raise {named('folds')}."
                )
            if np.ptp(self.response[training]) == 0:
                raise BnspError(
                    "A fold would leave only one value or class of the response to fit."
                )
        return fold

    def _adjustments(self) -> Iterator[tuple[str, Floats, list[str]]]:
        """Give each fold's name, its adjustment, and the levels that its fit will not have seen."""
        for repeat, number in np.ndindex(self.settings.shape[1:]):
            tested = self.fold[repeat] == number
            yield f"{repeat}-{number}", *code_fold(self.design, tested)

    def run(self, runner: Runner, draft: Draft) -> Attributes:
        settings, fold = self.settings, self.fold
        self.save_subjects(draft)
        draft.save("folds", {"fold": fold})
        for name, matrix, _ in self._adjustments():
            draft.save(f"adjustment/{name}", {"adjustment": matrix})
        task = partial(_test_fold, self.cohort.store, draft, settings, self.likelihood)
        runner.run(draft, Stage("Testing folds", int(np.prod(settings.shape)), task))
        draft.put(
            {
                "method": settings.methods,
                "repeat": np.arange(len(fold)),
                "subject": self.design.table.index,
            }
        )
        draft.put({"fold": fold, "observed": self.response})
        failures = zip(settings.methods, self._write_predictions(draft), strict=True)
        faults = [f"{name} in {count} folds" for name, count in failures if count]
        return Attributes(
            **draft.identity(), **self.attributes, converged=not faults, convergence_faults=faults
        )

    def _write_predictions(self, draft: Draft) -> Integers:
        """Gather and score the folds' predictions, and count each method's unconverged fits."""
        methods, fold = len(self.settings.methods), self.fold
        values, unconverged = np.empty((3, methods, *fold.shape)), np.zeros(methods, int)
        for task, (method, repeat, number) in enumerate(np.ndindex(self.settings.shape)):
            saved = draft.load(f"predictions/{task}")
            values[:, method, repeat][:, fold[repeat] == number] = saved["values"]
            unconverged[method] += not saved["converged"]
        scores = pd.DataFrame(
            pd.DataFrame(
                self.likelihood.score(self.response, Predictions(*predicted), folds)
                for predicted, folds in zip(repeats, fold, strict=True)
            ).mean()
            for repeats in np.moveaxis(values, 0, 2)
        )
        draft.put(Predictions(*values)._asdict())
        draft.put({"metric": scores.columns, "score": scores, "unconverged_folds": unconverged})
        return unconverged


def _test_fold(
    cohort: Published, draft: Draft, settings: ValidationSettings, likelihood: Likelihood, task: int
) -> None:
    method, repeat, fold = map(int, np.unravel_index(task, settings.shape))
    assigned, adjustment = draft.load("folds"), draft.load(f"adjustment/{repeat}-{fold}")
    sample = load_sample(draft, cohort, likelihood)._replace(**adjustment)
    # An edge that any subject lacks could not be used to predict that subject.
    sample.weights[:, ~usable_edges(sample.weights)] = 0
    assert sample.nesting is not None
    split = split_off(sample, sample.nesting.family, assigned["fold"][repeat] == fold)
    if not usable_edges(split.training.weights).any():
        raise BnspError(f"No edge varies among the training subjects of fold {fold}.")
    stream = partial(generator, settings.seed, "fold", repeat, fold)
    seeded = settings.model_copy(update={"seed": int(stream().integers(2**62))})
    outcome = COMPETITORS[settings.methods[method]].fit(split, seeded, stream())
    draft.save(
        f"predictions/{task}", {"values": outcome.predictions, "converged": outcome.converged}
    )
