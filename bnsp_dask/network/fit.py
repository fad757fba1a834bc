"""Network regression, from a cohort store to a result store."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bnsp_dask.arrays import Floats
from bnsp_dask.design.participants import load_participants
from bnsp_dask.errors import warn_unless_converged
from bnsp_dask.execution.runner import Runner, Stage
from bnsp_dask.network.convergence import verdict
from bnsp_dask.network.memory import task_bytes
from bnsp_dask.network.model import Units
from bnsp_dask.network.schedule import make_schedule
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.network.subjects import Subjects, require_an_edge, select_subjects
from bnsp_dask.network.summaries import edge_qvalues, node_probabilities
from bnsp_dask.network.tasks import Job
from bnsp_dask.storage.beginning import identify
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.storage.opening import StoreLike, open_kind, open_store
from bnsp_dask.storage.variables import POSTERIOR, chunk_count

logger = logging.getLogger(__name__)


def fit_network(
    cohort: StoreLike,
    response: str,
    out: PathLike,
    *,
    adjust: str | Sequence[str] | None = None,
    positive: str | float | None = None,
    rank: int | None = None,
    fdr: float | None = None,
    preset: str | None = None,
    standardize: bool | None = None,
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
    """Regress `response` on the connectomes, and return the node and edge summaries.

    The arguments are the options of `bnsp network`, and None stands for the default. A fit that
    has not converged is returned with a `ConvergenceWarning`.
    """
    settings = NetworkSettings.among(locals())
    with Runner(workers, scheduler, cluster) as runner:
        _fit(runner, cohort, settings, Location.of(out), overwrite)
    result = open_store(out)
    warn_unless_converged(result.attrs)
    return result


def _fit(
    runner: Runner, cohort: StoreLike, settings: NetworkSettings, out: Location, overwrite: bool
) -> None:
    source, connectomes = open_kind(cohort, "connectome cohort")
    subjects = select_subjects(load_participants(source.location), settings)
    edges = connectomes.sizes["edge"]
    check = partial(require_an_edge, source, edges, subjects.used)
    identity = identify("network result", source.fingerprint, settings.model_dump())
    memory = task_bytes(len(subjects.used), edges, subjects.binary, settings)
    draft = runner.begin(out, identity, overwrite, [source.location], check, memory)
    if draft is None:
        return
    subjects.save(draft)
    job, blocks = Job(source, draft, settings), chunk_count("edge", edges)
    runner.run(draft, Stage("Preparing", 1, job.prepare))
    done, convergence = _sample(runner, job, blocks)
    attributes = _write_draws(job, done, connectomes, subjects)
    runner.run(draft, Stage("Summarising", 1 + blocks, partial(job.summarise, done)))
    attributes |= _write_summaries(job, done, blocks)
    draft.publish(
        {"transform": connectomes.attrs["transform"]}
        | subjects.attributes
        | convergence
        | attributes
    )


def _sample(runner: Runner, job: Job, blocks: int) -> tuple[int, dict[str, Any]]:
    """Extend the chains until they converge. Returns each one's segments, and the verdict."""
    chains, schedule = job.settings.chains, make_schedule(job.settings)
    for done in schedule.checks:
        sweeps = schedule.segments[done - 1].sweeps.stop
        runner.run(job.draft, Stage("Sampling", done * chains, job.sample, sequences=chains))
        runner.run(job.draft, Stage(f"Checking {sweeps} sweeps", blocks, partial(job.check, done)))
        edges = _joined(job.draft, f"checks/{done}-", blocks)
        convergence = verdict(edges["rhat"], edges["ess"], _node_probabilities(job, done))
        if convergence["converged"]:
            break
        logger.info("Not converged: %s.", "; ".join(convergence["convergence_faults"]))
    return done, convergence


def _joined(draft: Draft, prefix: str, blocks: int) -> dict[str, Floats]:
    parts = [draft.load(f"{prefix}{block}") for block in range(blocks)]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _node_probabilities(job: Job, done: int) -> Floats:
    draws = job.other_draws(done, "node_active", "effective_rank")
    return node_probabilities(draws["node_active"], draws["effective_rank"], job.settings.preset)


def _write_draws(
    job: Job, done: int, connectomes: xr.Dataset, subjects: Subjects
) -> dict[str, Any]:
    """Write the labels and the posterior, all but the edges' effects."""
    draft, sweeps = job.draft, make_schedule(job.settings).window(done).sweeps
    draft.put(
        {str(name): own.values for name, own in connectomes.coords.items() if name != "subject"}
    )
    labels = {
        "chain": np.arange(job.settings.chains),
        "draw": np.arange(len(sweeps)),
        "node": connectomes["node"].values,
        "edge": connectomes["edge"].values,
    }
    names = ["node_active", "intercept", "effective_rank"]
    if not subjects.binary:
        names.append("noise_sd")
    if subjects.adjustment.coefficients:
        labels["covariate"] = np.array(subjects.adjustment.coefficients)
        names.append("adjustment_effect")
    posterior = labels | job.other_draws(done, *names)
    draft.put({f"{POSTERIOR}/{name}": values for name, values in posterior.items()})
    draft.create(f"{POSTERIOR}/edge_effect", {dim: len(values) for dim, values in labels.items()})
    return {
        "sweeps": int(sweeps[-1] + 1),
        "thinning": int(sweeps[1] - sweeps[0]),
        "draws": len(sweeps),
    }


def _write_summaries(job: Job, done: int, blocks: int) -> dict[str, Any]:
    draft, settings, units = job.draft, job.settings, Units(**job.draft.load("units"))
    edges = _joined(draft, "summaries/", blocks) | _joined(draft, f"checks/{done}-", blocks)
    nodes = _node_probabilities(job, done).mean(axis=0)
    qvalue = edge_qvalues(edges, nodes, units, settings.preset)
    ranks = job.other_draws(done, "effective_rank")["effective_rank"].ravel()
    probability = np.where(units.fitted_nodes, nodes, np.nan)
    draft.put({f"edge_{name}": edges[name] for name in edges.keys() - {"two_sided"}})
    draft.put(draft.load("positions"))
    draft.put(
        {
            "edge_qvalue": qvalue,
            "edge_selected": qvalue <= settings.fdr,
            "node_probability": probability,
            "node_selected": probability > 0.5,
            "rank": np.arange(settings.rank + 1),
            "rank_probability": np.bincount(ranks, minlength=settings.rank + 1) / len(ranks),
        }
    )
    return {"edges_fitted": int(units.fitted_edges.sum())}
