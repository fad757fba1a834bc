"""Repeated k-fold cross-validation of network regression, beside its competitors."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import AfterValidator, BeforeValidator, Field

from bnsp_dask.arrays import Integers
from bnsp_dask.design.coding import average_unseen_levels
from bnsp_dask.design.participants import Participants, load_participants
from bnsp_dask.errors import BnspError, listing, warn_unless_converged
from bnsp_dask.execution.runner import Runner, Stage
from bnsp_dask.execution.seeds import generator
from bnsp_dask.network.competitors.bayesian import BAYESIAN_METHODS, predict_bayesian
from bnsp_dask.network.competitors.folds import assign_folds, split_off
from bnsp_dask.network.competitors.penalised import predict_penalised
from bnsp_dask.network.memory import kept_bytes, task_bytes
from bnsp_dask.network.model import usable_edges
from bnsp_dask.network.predictive import Predictions
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.network.subjects import (
    SPARE_SUBJECTS,
    Subjects,
    load_sample,
    require_an_edge,
    select_one,
    select_subjects,
)
from bnsp_dask.options import split_names
from bnsp_dask.pipelines.scores import score
from bnsp_dask.storage.beginning import identify
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.storage.opening import Published, StoreLike, open_kind, open_store

logger = logging.getLogger(__name__)

Method = Literal[
    "bnsp",
    "bnsp-paper",
    "ridge",
    "lasso",
    "bayesian-lasso",
    "horseshoe",
    "network-lasso",
    "baseline",
]


def _once_each(methods: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(methods)) < len(methods):
        raise ValueError("a method is named twice")
    return methods


Methods = Annotated[
    tuple[Method, ...],
    BeforeValidator(split_names),
    Field(min_length=1),
    AfterValidator(_once_each),
]


class ValidationSettings(NetworkSettings):
    folds: int = Field(default=10, ge=2)
    repeats: int = Field(default=1, ge=1, le=1000)
    groups: str | None = None
    methods: Methods = ("bnsp", "ridge", "lasso", "baseline")


def validate(
    cohort: StoreLike,
    response: str,
    out: PathLike,
    *,
    adjust: str | Sequence[str] | None = None,
    positive: str | float | None = None,
    folds: int | None = None,
    repeats: int | None = None,
    groups: str | None = None,
    methods: str | Sequence[str] | None = None,
    rank: int | None = None,
    chains: int | None = None,
    warmup: int | None = None,
    draws: int | None = None,
    max_draws: int | None = None,
    seed: int | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: PathLike | None = None,
) -> xr.Dataset:
    """Predict every subject from a fit that has not seen them, by each method, on the same folds.

    The arguments are the options of `bnsp validate`, and None stands for the default.
    """
    settings = ValidationSettings.among(locals())
    with Runner(workers, scheduler, cluster) as runner:
        _validate(runner, cohort, settings, Location.of(out), overwrite)
    result = open_store(out)
    warn_unless_converged(result.attrs)
    return result


@dataclass(frozen=True)
class _Job:
    cohort: Published
    draft: Draft
    settings: ValidationSettings

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.settings.methods), self.settings.repeats, self.settings.folds

    def test_fold(self, task: int) -> None:
        number, repeat, fold = map(int, np.unravel_index(task, self.shape))
        method, assigned = self.settings.methods[number], self.draft.load("folds")
        adjustment = self.draft.load(f"adjustment/{repeat}-{fold}")
        sample = load_sample(self.draft, self.cohort)._replace(**adjustment)
        # An edge that any subject lacks could not be used to predict that subject.
        sample.weights[:, ~usable_edges(sample.weights)] = 0
        split = split_off(sample, assigned["groups"], assigned["fold"][repeat] == fold)
        if not usable_edges(split.training.weights).any():
            raise BnspError(f"No edge varies among the training subjects of fold {fold}.")
        rng = generator(self.settings.seed, "fold", repeat, fold)
        if method in BAYESIAN_METHODS:
            own = self.settings.model_copy(update={"seed": int(rng.integers(2**62))})
            outcome = predict_bayesian(method, split, own)
        else:
            outcome = predict_penalised(method, split, rng)
        saved = {"values": outcome.predictions, "converged": outcome.converged}
        self.draft.save(f"predictions/{task}", saved)


def _validate(
    runner: Runner, cohort: StoreLike, settings: ValidationSettings, out: Location, overwrite: bool
) -> None:
    source, connectomes = open_kind(cohort, "connectome cohort")
    subjects, ids, groups, fold = plan_folds(load_participants(source.location), settings)
    check = partial(require_an_edge, source, connectomes.sizes["edge"], subjects.used)
    identity = identify("validation result", source.fingerprint, settings.model_dump())
    # A fold prepares and samples in one task, and holds its own copy of the subjects.
    memory = 2 * task_bytes(
        len(subjects.used), connectomes.sizes["edge"], subjects.binary, settings
    )
    memory += kept_bytes(int(np.bincount(fold[0]).max()), settings)
    draft = runner.begin(out, identity, overwrite, [source.location], check, memory)
    if draft is None:
        return
    subjects.save(draft)
    draft.save("folds", {"fold": fold, "groups": groups})
    _save_adjustments(draft, subjects, fold, settings.folds)
    job = _Job(source, draft, settings)
    runner.run(draft, Stage("Testing folds", int(np.prod(job.shape)), job.test_fold))
    labels = {"method": settings.methods, "repeat": np.arange(len(fold)), "subject": ids}
    draft.put({**labels, "fold": fold, "observed": subjects.response})
    draft.publish(subjects.attributes | _write_predictions(job, subjects, fold))


def plan_folds(
    participants: Participants, settings: ValidationSettings
) -> tuple[Subjects, pd.Index, Integers, Integers]:
    """The subjects, their ids, their groups, and their folds on (repeat, subject)."""
    table = participants.table
    grouping = [] if settings.groups is None else [select_one(table, settings.groups)]
    subjects = select_subjects(participants, settings, also=grouping)
    table = table[subjects.used]
    groups = pd.factorize(table[grouping[0]] if grouping else table.index, sort=True)[0]
    _check_request(settings, subjects, grouping, groups)
    fold = np.array([_split(settings, subjects, groups, n) for n in range(settings.repeats)])
    return subjects, table.index, groups, fold


def _check_request(
    settings: ValidationSettings, subjects: Subjects, grouping: list[str], groups: Integers
) -> None:
    if subjects.binary and "bnsp-paper" in settings.methods:
        raise BnspError("The response has two classes, and bnsp-paper is for numeric traits only.")
    if grouping and grouping[0] in subjects.adjustment.levels:
        raise BnspError(
            f"{grouping[0]} cannot be both --groups and adjusted for: every level would be "
            "tested by a fit that has not seen it."
        )
    counts = {f"groups of {grouping[0]}" if grouping else "subjects": groups.max() + 1}
    if subjects.binary:
        counts["subjects in the smaller class"] = np.bincount(subjects.response.astype(int)).min()
    for what, count in counts.items():
        if count < settings.folds:
            raise BnspError(
                f"There are {settings.folds} folds but only {count} {what}. Lower --folds."
            )


def _split(
    settings: ValidationSettings, subjects: Subjects, groups: Integers, repeat: int
) -> Integers:
    rng = generator(settings.seed, "folds", repeat)
    fold = assign_folds(subjects.response, subjects.binary, groups, settings.folds, rng)
    needed = 1 + len(subjects.adjustment.coefficients) + SPARE_SUBJECTS
    for training in (fold != number for number in range(settings.folds)):
        if training.all():
            raise BnspError("The groups are too uneven to fill every fold. Lower --folds.")
        if training.sum() < needed or len(np.unique(groups[training])) < 2:
            raise BnspError(
                f"Too few subjects: a fold would leave {training.sum()} to fit, and that needs "
                f"{needed}, from at least two groups. Raise --folds."
            )
        if np.ptp(subjects.response[training]) == 0:
            raise BnspError("A fold would leave only one value or class of the response to fit.")
    return fold


def _save_adjustments(draft: Draft, subjects: Subjects, fold: Integers, folds: int) -> None:
    unseen: set[str] = set()
    for repeat, number in np.ndindex(len(fold), folds):
        matrix, levels = average_unseen_levels(subjects.adjustment, fold[repeat] == number)
        draft.save(f"adjustment/{repeat}-{number}", {"adjustment": matrix})
        unseen.update(levels)
    if unseen:
        logger.warning(
            "Tested by a fit that has not seen it, and so taken as the average level: %s.",
            listing(sorted(unseen)),
        )


def _write_predictions(job: _Job, subjects: Subjects, fold: Integers) -> dict[str, Any]:
    methods = job.settings.methods
    values, unconverged = np.empty((3, len(methods), *fold.shape)), np.zeros(len(methods), int)
    for task, (method, repeat, number) in enumerate(np.ndindex(job.shape)):
        saved = job.draft.load(f"predictions/{task}")
        values[:, method, repeat][:, fold[repeat] == number] = saved["values"]
        unconverged[method] += not saved["converged"]
    scores = pd.DataFrame(
        pd.DataFrame(
            score(subjects.response, Predictions(*own), subjects.binary, folds)
            for own, folds in zip(repeats, fold, strict=True)
        ).mean()
        for repeats in np.moveaxis(values, 0, 2)
    )
    job.draft.put(Predictions(*values)._asdict())
    job.draft.put({"metric": scores.columns, "score": scores, "unconverged_folds": unconverged})
    faults = [
        f"{name} in {count} folds"
        for name, count in zip(methods, unconverged, strict=True)
        if count
    ]
    return {"converged": not faults, "convergence_faults": faults}
