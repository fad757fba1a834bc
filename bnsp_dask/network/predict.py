"""Predicting new subjects from a saved fit."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.design.coding import code_with
from bnsp_dask.design.participants import Participants, load_participants
from bnsp_dask.errors import BnspError, listing, warn_unless_converged
from bnsp_dask.execution.runner import Runner
from bnsp_dask.io.writing import as_tsv
from bnsp_dask.network.predictive import Predictions, edge_contributions, summarise_predictive
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.storage.opening import Published, StoreLike, open_kind
from bnsp_dask.storage.variables import POSTERIOR, chunk_count, chunk_slice

logger = logging.getLogger(__name__)

_OTHER_UNITS = 0.2  # a share of the edges


def predict(
    result: StoreLike,
    cohort: StoreLike,
    out: PathLike | None = None,
    *,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: PathLike | None = None,
) -> xr.Dataset:
    """`prediction`, `lower` and `upper` for each subject of a cohort, and as a TSV file if `out`.

    A subject who lacks an adjustment covariate, or an edge that was fitted, gets NaN.
    """
    fit, summaries = open_kind(result, "network result")
    source, connectomes = open_kind(cohort, "connectome cohort")
    edges = _align_edges(summaries["node"].values.tolist(), connectomes["node"].values.tolist())
    if (own := connectomes.attrs["transform"]) != (fitted := summaries.attrs["transform"]):
        raise BnspError(
            f"The fit's cohort was ingested with --transform {fitted}, and this with {own}."
        )
    participants = load_participants(source.location)
    table, adjustment = participants.table, _adjustment(participants, summaries.attrs)
    task = partial(_predict_chunk, fit, source, edges, summaries.attrs["classes"] is not None)
    chunks = [
        (rows, adjustment[rows])
        for rows in (chunk_slice("subject", n) for n in range(chunk_count("subject", len(table))))
    ]
    with Runner(workers, scheduler, cluster) as runner:
        runner.require_visible(fit.location, source.location)
        parts = dict(runner.map("Predicting", task, chunks, in_process=False))
    *columns, beyond = np.hstack([parts[number] for number in range(len(chunks))])
    _check_range(table.index, beyond)
    frame = pd.DataFrame(np.transpose(columns), table.index.rename("subject"), Predictions._fields)
    gaps = frame.index[frame["prediction"].isna() & np.isfinite(adjustment).all(axis=1)]
    if len(gaps):
        logger.warning("Left out for lacking a fitted edge (%d): %s.", len(gaps), listing(gaps))
    if out is not None:
        _write(frame, summaries.attrs["converged"], Location.of(out), overwrite)
    warn_unless_converged(summaries.attrs)
    described = ("response", "classes", "converged", "convergence_faults")
    return frame.to_xarray().assign_attrs({name: summaries.attrs[name] for name in described})


def _check_range(subjects: pd.Index, beyond: Floats) -> None:
    if np.median(beyond) > _OTHER_UNITS:
        raise BnspError(
            f"A typical subject has {np.median(beyond):.0%} of their weights far outside the fit's "
            "range. Are the two cohorts in the same units, and from the same pipeline?"
        )
    if beyond.any():
        logger.warning(
            "Weights far outside the fit's range were capped, up to %.1f%% of a subject's, in: %s.",
            100 * beyond.max(),
            listing(subjects[beyond > 0]),
        )


def _align_edges(fitted: list[str], given: list[str]) -> Integers:
    """For each edge of the fit, its number in the cohort."""
    if set(fitted) != set(given):
        parts = {"lacks": sorted({*fitted} - {*given}), "adds": sorted({*given} - {*fitted})}
        found = (f"{verb} {listing(names, 5)}" for verb, names in parts.items() if names)
        raise BnspError(f"The cohort's regions are not the fit's: it {', and '.join(found)}.")
    upper, order = np.triu_indices(len(given), 1), pd.Index(given).get_indexer(fitted)
    numbers = np.zeros((len(given), len(given)), int)
    numbers[upper] = np.arange(len(upper[0]))
    return (numbers + numbers.T)[np.ix_(order, order)][upper]


def _adjustment(participants: Participants, fit: Mapping[str, Any]) -> Floats:
    table, terms = participants.table, fit["adjusted_for"]
    if lacking := [term for term in terms if term not in table]:
        raise BnspError(f"The fit adjusts for {listing(lacking)}, which the cohort's table lacks.")
    for name in fit["variants"].keys() & set(terms):
        fitted, own = fit["variants"][name], participants.variants.get(name, {})
        if any(fitted[key] != own.get(key) for key in ("counted", "coding")):
            raise BnspError(
                f"The fit's {name} is coded otherwise. Ingest the cohort with "
                f"--variants {name}={fitted['counted']} --coding {fitted['coding']}."
            )
    complete, _ = participants.complete(terms)
    coded = code_with(table[complete], terms, fit["levels"], fit["adjustment_means"]).matrix
    whole = np.full((len(table), coded.shape[1]), np.nan)
    whole[complete] = coded
    return whole


def _predict_chunk(
    fit: Published, cohort: Published, edges: Integers, binary: bool, chunk: tuple[slice, Floats]
) -> Floats:
    """The draws are in the users' units, so they carry the scaling of the training data.

    After the predictions comes each subject's share of edges that are beyond the trusted range.
    """

    def pooled(name: str, index: object = ...) -> Floats:
        return np.concatenate(fit.read(f"{POSTERIOR}/{name}", index))

    rows, adjustment = chunk
    weights = cohort.read("weight", rows)[:, edges]
    floor, ceiling = fit.read("weight_floor", ...), fit.read("weight_ceiling", ...)
    beyond = ((weights < floor) | (weights > ceiling)).sum(axis=1) / np.isfinite(floor).sum()
    weights = np.clip(weights, floor, ceiling)
    linear = pooled("intercept")[:, None] + np.zeros(len(weights))
    if adjustment.shape[1]:
        linear += pooled("adjustment_effect") @ adjustment.T
    for block in (chunk_slice("edge", n) for n in range(chunk_count("edge", len(edges)))):
        linear += edge_contributions(pooled("edge_effect", np.s_[:, :, block]), weights[:, block])
    return np.array([*summarise_predictive(linear, None if binary else pooled("noise_sd")), beyond])


def _write(frame: pd.DataFrame, converged: bool, out: Location, overwrite: bool) -> None:
    table = frame.rename_axis("participant_id").reset_index()
    content = as_tsv(table if converged else table.assign(converged=False))
    folder, _, name = out.url.rpartition("/")
    if out.exists() and not overwrite and Location(folder).read(name) != content:
        raise BnspError(f"{out} exists. Choose another --out, or replace it with --overwrite.")
    Location(folder).write(name, content)
