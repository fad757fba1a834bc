"""Running a simulation study. Each case, repeat and method is a task."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bnsp_dask.arrays import Mask
from bnsp_dask.execution.runner import Runner, Stage
from bnsp_dask.execution.seeds import generator
from bnsp_dask.fitting import BaseFit, run_analysis
from bnsp_dask.network.evaluation.study.settings import ANALYSIS, StudySettings
from bnsp_dask.network.evaluation.study.trial import run_trial
from bnsp_dask.network.evaluation.study.variables import METRICS, VARIABLES, Attributes
from bnsp_dask.network.likelihoods import Normal
from bnsp_dask.network.memory import kept_bytes, task_bytes
from bnsp_dask.options import documented
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.location import PathLike
from bnsp_dask.storage.variables import as_list


@documented(ANALYSIS.command, as_list(VARIABLES))
def study(
    cases: Mapping[str, Mapping[str, Any]],
    out: PathLike,
    *,
    repeats: int = 5,
    methods: str | Sequence[str] = ("bnsp", "ridge", "lasso"),
    fdr: float = 0.05,
    chains: int = 4,
    warmup: int = 1000,
    draws: int | None = None,
    max_draws: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: PathLike | None = None,
) -> xr.Dataset:
    """Simulate network data with a known truth, and score several methods against it.

    A case takes the keys nodes, subjects, test_subjects, true_rank, node_sparsity, edge_sparsity,
    noise_sd, weights, rank and data, which ``docs/studies.md`` describes.

    Parameters
    ----------
    {parameters}

    Returns
    -------
    xarray.Dataset
        Each method's scores in each data set.

        {variables}

    Warns
    -----
    ConvergenceWarning
        If some fit has not converged.

    References
    ----------
    Guha and Rodriguez (2020). Bayesian regression with undirected network predictors with an
    application to brain connectome data. Journal of the American Statistical Association.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> cases = {f"n{n}": {"nodes": 8, "subjects": n, "true_rank": 1} for n in (20, 200)}
    >>> power = bnsp.study(cases, "power.zarr", repeats=2, methods="lasso")
    >>> errors = power.bnsp.summary().loc["error", "median"]
    >>> bool(errors["n200", "lasso"] < errors["n20", "lasso"])
    True
    """
    return run_analysis(ANALYSIS, locals())


class Fit(BaseFit):
    def __init__(self, cohort: None, settings: StudySettings) -> None:
        self.settings, (cases, repeats, methods) = settings, settings.shape
        fits = cases * repeats * methods
        self.size = f"{cases} cases, {repeats} repeats, {methods} methods: {fits:,} fits"
        self.task_bytes = max(
            task_bytes(case.subjects + case.test_subjects, case.edges, Normal("y"), of_fit)
            + kept_bytes(case.edges + case.test_subjects, of_fit)
            for case in settings.cases.values()
            for of_fit in [settings.of_fit(case, 0)]
        )

    @property
    def inputs(self) -> str:
        """The cases' names in their tasks' order, which a fingerprint of settings would lose."""
        return " ".join(self.settings.cases)

    def run(self, runner: Runner, draft: Draft) -> Attributes:
        settings, shape = self.settings, self.settings.shape
        runner.run(
            draft,
            Stage(
                "Simulating and fitting", int(np.prod(shape)), partial(_run_trial, draft, settings)
            ),
        )
        failures = zip(settings.methods, (~_gather(draft, settings)).sum(axis=(0, 1)), strict=True)
        faults = [
            f"{name} in {count} of {shape[0] * shape[1]} fits" for name, count in failures if count
        ]
        return Attributes(**draft.identity(), converged=not faults, convergence_faults=faults)


def _run_trial(draft: Draft, settings: StudySettings, task: int) -> None:
    number, repeat, method = map(int, np.unravel_index(task, settings.shape))
    name, case = list(settings.cases.items())[number]
    # By name, so that adding a case or a method changes no other's numbers.
    rng = generator(settings.seed, f"case {case.data or name}", repeat)
    seed = int(generator(settings.seed, f"fit {name}", repeat).integers(2**62))
    draft.save(
        f"trials/{task}",
        run_trial(case, settings.methods[method], settings.of_fit(case, seed), rng),
    )


def _gather(draft: Draft, settings: StudySettings) -> Mask:
    """Write the trials into the variables, and give which of them converged."""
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
        "metric": list(METRICS),
        "node": np.arange(1, nodes + 1),
        "rank": np.arange(ranks),
    }
    draft.put(labels | arrays | {"node_active": active, "fit_converged": converged})
    return converged
