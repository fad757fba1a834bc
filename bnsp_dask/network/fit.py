"""Network regression, from a cohort store to a result store."""

import logging
from collections.abc import Sequence
from functools import partial

import numpy as np
import xarray as xr

from bnsp_dask.arrays import Floats
from bnsp_dask.cohort.opening import Cohort
from bnsp_dask.design.dependence import COMPONENTS
from bnsp_dask.execution.runner import Runner, Stage
from bnsp_dask.fitting import run_analysis
from bnsp_dask.io.tables import TableLike
from bnsp_dask.network.chain import Draws
from bnsp_dask.network.convergence import Chains, sample_until_converged
from bnsp_dask.network.model import Units
from bnsp_dask.network.settings import ANALYSIS, NetworkSettings
from bnsp_dask.network.summaries import edge_qvalues
from bnsp_dask.network.tasks import NetworkTasks
from bnsp_dask.network.trait import TraitFit
from bnsp_dask.network.variables import POSTERIOR, VARIABLES, Attributes
from bnsp_dask.options import documented
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.location import PathLike
from bnsp_dask.storage.opening import StoreLike
from bnsp_dask.storage.variables import as_list, chunk_count


@documented(ANALYSIS.command, as_list(VARIABLES))
def fit_network(
    cohort: StoreLike,
    response: str,
    out: PathLike,
    *,
    adjust: str | Sequence[str] = (),
    where: str | None = None,
    reference: str | Sequence[str] = (),
    groups: str | None = None,
    positive: str | float | None = None,
    rank: int = 5,
    fdr: float = 0.05,
    preset: str = "default",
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
    """Regress a trait on connectomes, to find the regions and the edges that matter.

    An edge's effect is the product of its two regions' latent positions, plus a part of its own.
    Gibbs chains run until they converge. The same call resumes an interrupted fit.

    Parameters
    ----------
    {parameters}

    Returns
    -------
    xarray.Dataset
        The summaries. The draws are in ``open_store(out, "posterior")``.

        {variables}

    Warns
    -----
    ConvergenceWarning
        If the chains have not converged. The result is written all the same.
    StatisticalWarning
        If `rank` is too low, or the selection rule does not hold its level.

    References
    ----------
    Guha and Rodriguez (2020). Bayesian regression with undirected network predictors with an
    application to brain connectome data. Journal of the American Statistical Association.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> fit = bnsp.fit_network(  # the demo's own call, so the fit is found already done
    ...     "bnsp-demo/connectomes.zarr", "memory", "bnsp-demo/network.zarr", adjust="age"
    ... )
    >>> bool(fit.node_selected.sel(node="ctx-lh-precuneus"))
    True
    """
    return run_analysis(ANALYSIS, locals())


class _ChainsInStore(Chains):
    """Chains whose segments are tasks, and whose draws gather in the unfinished store."""

    def __init__(self, runner: Runner, tasks: NetworkTasks, blocks: int) -> None:
        super().__init__(tasks.settings)
        self.runner, self.tasks, self.blocks = runner, tasks, blocks

    def extend(self, segments: int) -> None:
        tasks, chains = self.tasks, self.settings.chains
        self.runner.run(
            tasks.draft, Stage("Sampling", segments * chains, tasks.sample, sequences=chains)
        )
        name = f"Checking {self.schedule.segments[segments - 1].sweeps.stop} sweeps"
        self.runner.run(tasks.draft, Stage(name, self.blocks, partial(tasks.check, segments)))
        self.segments = segments

    def draws(self, *names: str) -> Draws:
        return self.tasks.other_draws(self.segments, *names)

    def diagnostics(self) -> dict[str, Floats]:
        return self.of_all_edges(f"checks/{self.segments}-")

    def of_all_edges(self, prefix: str) -> dict[str, Floats]:
        """Join what a stage saved for each block of edges."""
        parts = [self.tasks.draft.load(f"{prefix}{block}") for block in range(self.blocks)]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class Fit(TraitFit):
    def __init__(self, cohort: Cohort, settings: NetworkSettings) -> None:
        super().__init__(cohort, settings)
        sweeps = settings.warmup + (settings.draws or settings.max_draws)
        self.size += (
            f", {settings.chains} chains of {'' if settings.draws else 'at most '}{sweeps:,} sweeps"
        )

    def run(self, runner: Runner, draft: Draft) -> Attributes:
        self.save_subjects(draft)
        tasks = NetworkTasks(self.cohort.store, draft, self.settings, self.likelihood)
        chains = _ChainsInStore(runner, tasks, chunk_count("edge", self.cohort.space.size))
        runner.run(draft, Stage("Preparing", 1, tasks.prepare))
        verdict = sample_until_converged(chains, log_level=logging.INFO)
        sweeps = chains.schedule.window(chains.segments).sweeps
        self._write_draws(draft, chains, len(sweeps))
        runner.run(
            draft,
            Stage("Summarising", 1 + chains.blocks, partial(tasks.summarise, chains.segments)),
        )
        units = Units(**draft.load("units"))
        self._write_summaries(draft, chains, units)
        return Attributes(
            **draft.identity(),
            **self.attributes,
            **self.cohort.space.attributes,
            **verdict._asdict(),
            scans_weighing_less=self.design.record_weights(draft, units.scan_noise),
            sweeps=int(sweeps[-1] + 1),
            thinning=int(sweeps[1] - sweeps[0]),
            draws=len(sweeps),
            edges_fitted=int(units.fitted_edges.sum()),
        )

    def _write_draws(self, draft: Draft, chains: Chains, draws: int) -> None:
        """Write the labels and the posterior, all but the edges' effects."""
        draft.put(self.cohort.space.labels)
        labels = {dim: self.cohort.space.labels[dim] for dim in ("node", "edge")}
        labels |= {"chain": np.arange(self.settings.chains), "draw": np.arange(draws)}
        names = ["node_active", "intercept", "effective_rank"]
        if not self.likelihood.latent:
            names.append("noise_sd")
        if covariates := self.design.adjustment.coefficients:
            labels["covariate"] = np.array(covariates)
            names.append("adjustment_effect")
        posterior = labels | chains.draws(*names)
        draft.put({f"{POSTERIOR}/{name}": values for name, values in posterior.items()})
        draft.create(
            f"{POSTERIOR}/edge_effect", {dim: len(values) for dim, values in labels.items()}
        )

    def _write_summaries(self, draft: Draft, chains: _ChainsInStore, units: Units) -> None:
        edges = chains.of_all_edges("summaries/") | chains.diagnostics()
        nodes = chains.node_probabilities().mean(axis=0)
        qvalue = edge_qvalues(edges, nodes, units, self.settings.preset)
        probability = np.where(units.fitted_nodes, nodes, np.nan)
        draft.put({f"edge_{name}": edges[name] for name in edges.keys() - {"two_sided"}})
        draft.put(draft.load("positions"))
        if self.design.nesting.is_dependent:
            draft.put({"component": COMPONENTS, "variance_share": units.variance_shares})
        draft.put(
            {
                "edge_qvalue": qvalue,
                "edge_selected": qvalue <= self.settings.fdr,
                "node_probability": probability,
                "node_selected": probability > 0.5,
                "rank": np.arange(self.settings.rank + 1),
                "rank_probability": chains.rank_probabilities(),
            }
        )
