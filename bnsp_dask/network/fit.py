"""Network regression, from a cohort store to a result store."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bnsp_dask.covariates import (
    Coded,
    code_terms,
    complete_subjects,
    require_enough_subjects,
    require_independent,
    select_columns,
)
from bnsp_dask.errors import BnspError, listing, warn_unless_converged
from bnsp_dask.execution.runner import Runner, Stage
from bnsp_dask.network.convergence import verdict
from bnsp_dask.network.model import Units, usable_edges
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.network.summaries import edge_qvalues, node_probabilities
from bnsp_dask.network.tasks import SEGMENT, Job
from bnsp_dask.storage.draft import Draft, begin
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.storage.opening import StoreLike, open_kind, open_store
from bnsp_dask.storage.participants import read_participants
from bnsp_dask.storage.variables import CHUNKS, POSTERIOR, VARIABLES, chunk_count, chunk_slice


def fit_network(
    cohort: StoreLike,
    response: str,
    out: PathLike,
    *,
    adjust: str | Sequence[str] | None = None,
    rank: int | None = None,
    fdr: float | None = None,
    preset: str | None = None,
    standardize: bool | None = None,
    chains: int | None = None,
    warmup: int | None = None,
    draws: int | None = None,
    seed: int | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> xr.Dataset:
    """Regress `response` on the connectomes, and return the node and edge summaries.

    The arguments are the options of `bnsp network`, and None stands for the default. A fit that
    has not converged is returned with a `ConvergenceWarning`.
    """
    settings = NetworkSettings.checked(
        response=response,
        adjust=adjust,
        rank=rank,
        fdr=fdr,
        preset=preset,
        standardize=standardize,
        chains=chains,
        warmup=warmup,
        draws=draws,
        seed=seed,
    )
    with Runner(workers, scheduler) as runner:
        _fit(runner, cohort, settings, Location.of(out), overwrite)
    result = open_store(out)
    warn_unless_converged(result.attrs)
    return result


def _fit(
    runner: Runner, cohort: StoreLike, settings: NetworkSettings, out: Location, overwrite: bool
) -> None:
    source, connectomes = open_kind(cohort, "connectome cohort")
    table = read_participants(source.location)
    response_name, adjust_names = _select(table, settings)
    used, left_out = complete_subjects(table, [response_name, *adjust_names])
    response = code_terms(table[used], [response_name])
    adjustment = code_terms(table[used], adjust_names)
    require_enough_subjects(int(used.sum()), adjustment, spare=5)
    require_independent(adjustment, response)

    blocks = chunk_count("edge", connectomes.sizes["edge"])

    def require_an_edge() -> None:
        weights = (source.read("weight", np.s_[:, chunk_slice("edge", n)]) for n in range(blocks))
        if not any(usable_edges(block[used]).any() for block in weights):
            raise BnspError("No edge varies between subjects and has a value in all of them.")

    draft = begin(
        out, "network result", source.fingerprint, settings.model_dump(), overwrite, require_an_edge
    )
    if draft is None:
        return
    _lay_out(draft, connectomes, adjustment, settings)
    draft.save(
        "subjects",
        {"used": used, "response": response.matrix[:, 0], "adjustment": adjustment.matrix},
    )
    job = Job(source, draft, settings)
    segments = settings.chains * len(job.segments())
    runner.run(draft, Stage("Preparing", 1, job.prepare))
    runner.run(draft, Stage("Sampling", segments, job.sample, strands=settings.chains))
    runner.run(draft, Stage("Summarising", blocks, job.summarise))
    attributes = _write_summaries(draft, blocks, settings)
    draft.publish(
        {
            **attributes,
            "seed": settings.seed,
            "response": response_name,
            "adjusted_for": adjust_names,
            "reference_levels": adjustment.reference_levels,
            "subjects_used": int(used.sum()),
            "subjects_left_out": left_out,
        }
    )


def _select(table: pd.DataFrame, settings: NetworkSettings) -> tuple[str, list[str]]:
    response, *others = select_columns(table, [settings.response])
    if others:
        raise BnspError(f"The response must be one column, not {listing([response, *others])}.")
    if not pd.api.types.is_numeric_dtype(table[response]):
        levels = listing(sorted(table[response].dropna().unique()))
        raise BnspError(f"The response must be numeric, but {response} holds {levels}.")
    return response, select_columns(table, settings.adjust)


def _lay_out(
    draft: Draft, connectomes: xr.Dataset, adjustment: Coded, settings: NetworkSettings
) -> None:
    labels: dict[str, Any] = {
        "chain": np.arange(settings.chains),
        "draw": np.arange(settings.draws),
        "node": connectomes["node"].values,
        "edge": connectomes["edge"].values,
    }
    if adjustment.coefficients:
        labels["covariate"] = adjustment.coefficients
    draft.put(
        {str(name): own.values for name, own in connectomes.coords.items() if name != "subject"}
    )
    draft.put({f"{POSTERIOR}/{dim}": values for dim, values in labels.items()})
    sizes = {dim: len(values) for dim, values in labels.items()}
    for entry in VARIABLES[draft.kind]:
        if entry.group == POSTERIOR and set(entry.dims) <= sizes.keys():
            draft.create_array(entry, sizes, CHUNKS | {"draw": SEGMENT})


def _write_summaries(draft: Draft, blocks: int, settings: NetworkSettings) -> dict[str, Any]:
    parts = [draft.load(f"summaries/{number}") for number in range(blocks)]
    edges = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    units = Units(**draft.load("units"))
    edges["unit"] = np.full(len(units.fitted_edges), np.nan)
    edges["unit"][units.fitted_edges] = units.response_scale / units.edge_scales
    qvalue = edge_qvalues(edges, settings.preset)

    active = np.asarray(draft.array(f"{POSTERIOR}/node_active")[:])
    ranks = np.asarray(draft.array(f"{POSTERIOR}/effective_rank")[:])
    by_chain = node_probabilities(active, ranks, settings.preset)
    probability = np.where(units.fitted_nodes, by_chain.mean(axis=0), np.nan)
    draft.put(
        {f"edge_{name}": edges[name] for name in ("mean", "sd", "lower", "upper", "rhat", "ess")}
    )
    draft.put(
        {
            "edge_qvalue": qvalue,
            "edge_selected": qvalue <= settings.fdr,
            "node_probability": probability,
            "node_selected": probability > 0.5,
            "rank": np.arange(settings.rank + 1),
            "rank_probability": np.bincount(ranks.ravel(), minlength=settings.rank + 1)
            / ranks.size,
        }
    )
    fitted = {"edges_fitted": int(units.fitted_edges.sum())}
    return fitted | verdict(edges["rhat"], edges["ess"], by_chain)
