"""Simulation studies of network regression: every case, repeat and method is a task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from pydantic import Field, field_validator

from bnsp_dask.errors import warn_unless_converged
from bnsp_dask.execution.runner import Runner, Stage
from bnsp_dask.execution.seeds import generator
from bnsp_dask.network.memory import kept_bytes, task_bytes
from bnsp_dask.network.settings import NetworkSettings, SamplingSettings
from bnsp_dask.pipelines.trial import METRICS, Case, run_trial
from bnsp_dask.pipelines.validation import Methods
from bnsp_dask.storage.beginning import identify
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.storage.opening import open_store


class StudySettings(SamplingSettings):
    cases: dict[str, Case] = Field(min_length=1)
    repeats: int = Field(default=5, ge=1, le=1000)
    methods: Methods = ("bnsp", "ridge", "lasso")

    @field_validator("cases", mode="before")
    @classmethod
    def _name_the_faulty_case(cls, cases: Any) -> Any:
        if not isinstance(cases, Mapping):
            return cases
        return {name: Case.of(case, f"Case {name}: ") for name, case in cases.items()}

    def of_fit(self, case: Case, seed: int) -> NetworkSettings:
        sampling = self.model_dump(include=set(SamplingSettings.model_fields))
        return NetworkSettings.of(sampling | {"response": "y", "rank": case.rank, "seed": seed})

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.cases), self.repeats, len(self.methods)


def study(
    cases: Mapping[str, Mapping[str, Any]],
    out: PathLike,
    *,
    repeats: int | None = None,
    methods: str | Sequence[str] | None = None,
    fdr: float | None = None,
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
    """Simulate each named case `repeats` times, and score every method against the truth.

    The arguments are the keys of a pipeline's `[study.NAME]`, and None stands for the default.
    """
    settings = StudySettings.among(locals())
    # The order of the cases is the order of the tasks, and a fingerprint sorts its keys.
    plan = identify("study result", " ".join(settings.cases), settings.model_dump())
    with Runner(workers, scheduler, cluster) as runner:
        if draft := runner.begin(Location.of(out), plan, overwrite, task_bytes=_memory(settings)):
            job = _Job(draft, settings)
            runner.run(
                draft, Stage("Simulating and fitting", int(np.prod(settings.shape)), job.run)
            )
            draft.publish({"seed": settings.seed} | _gather(draft, settings))
    result = open_store(out)
    warn_unless_converged(result.attrs)
    return result


def _memory(settings: StudySettings) -> int:
    return max(
        task_bytes(case.subjects + case.test_subjects, case.edges, False, own)
        + kept_bytes(case.edges + case.test_subjects, own)
        for case in settings.cases.values()
        for own in [settings.of_fit(case, 0)]
    )


@dataclass(frozen=True)
class _Job:
    draft: Draft
    settings: StudySettings

    def run(self, task: int) -> None:
        settings = self.settings
        number, repeat, method = map(int, np.unravel_index(task, settings.shape))
        name, case = list(settings.cases.items())[number]
        # By name, so that adding a case or a method changes no other's numbers.
        rng = generator(settings.seed, f"case {case.data or name}", repeat)
        seed = int(generator(settings.seed, f"fit {name}", repeat).integers(2**62))
        own = settings.of_fit(case, seed)
        self.draft.save(f"trials/{task}", run_trial(case, settings.methods[method], own, rng))


def _gather(draft: Draft, settings: StudySettings) -> dict[str, Any]:
    cases, shape = settings.cases.values(), settings.shape
    nodes, ranks = max(case.nodes for case in cases), max(case.rank for case in cases) + 1
    sizes = {"score": len(METRICS), "node_probability": nodes, "rank_probability": ranks}
    arrays = {name: np.full((*shape, size), np.nan) for name, size in sizes.items()}
    active, converged = np.zeros((*shape[:2], nodes), bool), np.zeros(shape, bool)
    for task, at in enumerate(np.ndindex(shape)):
        saved = draft.load(f"trials/{task}")
        for name, values in arrays.items():
            values[at][: len(saved[name])] = saved[name]
        active[at[:2]][: len(saved["active"])], converged[at] = saved["active"], saved["converged"]
    labels: dict[str, Any] = {
        "case": list(settings.cases),
        "repeat": np.arange(settings.repeats),
        "method": settings.methods,
        "metric": METRICS,
        "node": np.arange(1, nodes + 1),
        "rank": np.arange(ranks),
    }
    draft.put(labels | arrays | {"node_active": active, "fit_converged": converged})
    failed = zip(settings.methods, (~converged).sum(axis=(0, 1)), strict=True)
    faults = [f"{name} in {count} of {shape[0] * shape[1]} fits" for name, count in failed if count]
    return {"converged": not faults, "convergence_faults": faults}
