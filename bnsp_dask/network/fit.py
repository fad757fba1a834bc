"""Network regression, from a cohort store to a result store."""

import logging
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from bnsp_dask.arrays import Floats
from bnsp_dask.cohort.opening import Cohort
from bnsp_dask.execution.runner import Runner, Stage
from bnsp_dask.fitting import run_analysis
from bnsp_dask.io.tables import TableLike
from bnsp_dask.network import memory
from bnsp_dask.network.convergence import Chains, sample_until_converged
from bnsp_dask.network.gathering import of_all_edges, write_draws, write_summaries
from bnsp_dask.network.samplers.model import Draws
from bnsp_dask.network.schedule import make_schedule
from bnsp_dask.network.settings import ANALYSIS, NetworkSettings
from bnsp_dask.network.streaming import prepare_in_tiles
from bnsp_dask.network.tasks import PREPARING, NetworkTasks, prepare_together
from bnsp_dask.network.trait import TraitFit
from bnsp_dask.network.variables import VARIABLES, Attributes
from bnsp_dask.options import documented
from bnsp_dask.spaces.edges import Edges
from bnsp_dask.storage.draft import CAN_CONTINUE, Draft
from bnsp_dask.storage.location import PathLike
from bnsp_dask.storage.opening import StoreLike
from bnsp_dask.storage.variables import as_list, chunk_count


@documented(ANALYSIS.command, as_list(VARIABLES))
def fit_network(
    cohort: StoreLike,
    response: str | Sequence[str],
    out: PathLike,
    *,
    adjust: str | Sequence[str] = (),
    where: str | None = None,
    reference: str | Sequence[str] = (),
    groups: str | None = None,
    likelihood: str | None = None,
    positive: str | float | None = None,
    order: str | Sequence[str | float] = (),
    rank: int = 5,
    fdr: float = 0.05,
    preset: str = "default",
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
    """Regress a trait on connectomes, to find the regions and the edges that matter.

    An edge's effect is the product of its two regions' latent positions, plus a small diffuse part
    and, for a few edges, one of their own. Gibbs chains run until they converge. The same call
    resumes an interrupted fit, and with a higher `max_draws` continues one that has not converged.

    Parameters
    ----------
    {parameters}

    Returns
    -------
    xarray.Dataset
        The summaries, with the attributes ``association_p``, ``variance_explained`` and
        ``loo_variance_explained``. The draws are in ``open_store(out, "posterior")``. For several
        traits or classes, a dict of such datasets by name.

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
        checking = partial(tasks.check, segments)
        size = memory.block_bytes(self.settings)
        self.runner.run(tasks.draft, Stage(name, self.blocks, checking, task_bytes=size))
        self.segments = segments

    def draws(self, *names: str) -> Draws:
        return self.tasks.other_draws(self.segments, *names)

    def diagnostics(self) -> dict[str, Floats]:
        return of_all_edges(self.tasks.draft, f"checks/{self.segments}-", self.blocks)


class Fit(TraitFit):
    def __init__(self, cohort: Cohort, settings: NetworkSettings) -> None:
        super().__init__(cohort, settings)
        shape = len(self.design.rows), cohort.space.size
        self._tiled = math.prod(shape) > memory.MOST_HELD
        self.task_bytes = memory.task_bytes(*shape, self.likelihood, settings, self._tiled)
        self._most_sweeps = make_schedule(settings).segments[-1].sweeps.stop
        limit = "" if settings.draws else "at most "
        self.size += f", {settings.chains} chains of {limit}{self._most_sweeps:,} sweeps"

    def goes_further(self, earlier: Mapping[str, Any]) -> bool:
        return bool(earlier.get(CAN_CONTINUE)) and self._most_sweeps > earlier["sweeps"]

    @classmethod
    def share(cls, runner: Runner, fits: Sequence[tuple["Fit", Draft]]) -> None:
        if tasks := [fit._begin(draft) for fit, draft in fits if not fit._tiled]:
            size = max(fit.task_bytes for fit, _ in fits)
            list(runner.map(PREPARING, prepare_together, [tasks], False, size))

    def _begin(self, draft: Draft) -> NetworkTasks:
        self.save_subjects(draft)
        return NetworkTasks(self.cohort.store, draft, self.settings, self.likelihood)

    def run(self, runner: Runner, draft: Draft) -> Attributes:
        tasks, space = self._begin(draft), self.cohort.space
        assert isinstance(space, Edges)
        pairs, numbers = space.system_pairs()
        draft.save("systems", {"pairs": numbers})
        if self._tiled:
            prepare_in_tiles(runner, tasks, len(self.design.rows), space.size)
            runner.run(draft, Stage.over("Setting up the chains", [None], tasks.set_up))
        else:
            runner.run(draft, Stage(PREPARING, 1, tasks.prepare))
        tasks.lay_out_effects(space.size)
        chains = _ChainsInStore(runner, tasks, chunk_count("edge", space.size))
        verdict = sample_until_converged(chains, log_level=logging.INFO)
        sweeps = chains.schedule.window(chains.segments).sweeps
        write_draws(tasks, chains, space, self.design.adjustment.coefficients)
        for name, count, task in (
            ("Summarising", 2, tasks.summarise_whole),
            ("Edges of", chains.blocks, tasks.summarise_edges),
        ):
            # By their length, since a run with another limit must do them again.
            stage = Stage(f"{name} {sweeps[-1] + 1} sweeps", count, partial(task, chains.segments))
            runner.run(draft, stage)
        found = write_summaries(draft, chains, self.design, pairs)
        return Attributes(
            **draft.identity(),
            **self.attributes,
            **space.attributes,
            **verdict._asdict(),
            **found,
            can_continue=not (verdict.converged or self.settings.draws),
            sweeps=int(sweeps[-1] + 1),
            thinning=int(sweeps[1] - sweeps[0]),
            draws=len(sweeps),
        )
