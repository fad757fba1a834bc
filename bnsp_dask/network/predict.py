"""Predicting new subjects from a saved fit."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.cohort.opening import open_cohort
from bnsp_dask.cohort.time_series import reference_in
from bnsp_dask.design.new_subjects import code_new_subjects
from bnsp_dask.design.scans import judge_scans
from bnsp_dask.errors import BnspError, StatisticalWarning, listing, named, warn
from bnsp_dask.execution.runner import Runner
from bnsp_dask.io.codes import describe_suspects, suspect_codes
from bnsp_dask.io.ids import person_of
from bnsp_dask.io.sessions import with_people
from bnsp_dask.io.tables import TableLike
from bnsp_dask.io.writing import as_tsv
from bnsp_dask.network.leave_one_out import correction
from bnsp_dask.network.likelihoods import Likelihood, Ordinal, Predictions
from bnsp_dask.network.samplers.model import edge_contributions
from bnsp_dask.network.scores import METRICS
from bnsp_dask.network.settings import ANALYSIS, PREDICT, PredictionFile
from bnsp_dask.network.variables import POSTERIOR, PREDICTIVE, Attributes
from bnsp_dask.network.weights import MOST_MISSING, edge_blocks
from bnsp_dask.options import Execution, TableChanges, documented
from bnsp_dask.spaces.edges import Edges
from bnsp_dask.spaces.space import Space
from bnsp_dask.storage.access import write_file
from bnsp_dask.storage.beginning import OR_REPLACE
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.storage.opening import Published, StoreLike, open_store, open_whole
from bnsp_dask.storage.variables import PARTICIPANTS

logger = logging.getLogger(__name__)

_OTHER_UNITS = 0.2  # a share of the edges


@documented(PREDICT)
def predict(
    result: StoreLike,
    cohort: StoreLike,
    out: PathLike | None = None,
    *,
    participants: TableLike | Sequence[TableLike] | None = None,
    id_column: str | Sequence[str] = (),
    missing: str | float | Sequence[str | float] = (),
    categorical: str | Sequence[str] = (),
    numeric: str | Sequence[str] = (),
    coding: str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: PathLike | None = None,
) -> xr.Dataset:
    """Predict the trait of a cohort's subjects from a saved network fit.

    Regions are aligned by name. Missing edges are imputed. A subject who lacks over a fifth of
    them, or an adjustment covariate, gets NaN.

    Parameters
    ----------
    {parameters}

    Returns
    -------
    xarray.Dataset
        ``prediction``, ``lower`` and ``upper`` on (subject): the mean and its 95% predictive
        interval, or the probability of the positive class and its 95% credible interval. For an
        ordinal trait, also ``probability`` on (subject, class). If the cohort has the trait, also
        ``observed``, and the attribute ``scores``.

    Warns
    -----
    StatisticalWarning
        If weights far outside the fit's range were capped, a scan is grossly unlike the
        others, or the fit has not converged.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> found = bnsp.predict("bnsp-demo/network.zarr", "bnsp-demo/connectomes.zarr")
    >>> bool((found.lower < found.prediction).all())
    True
    """
    given = PREDICT.check(locals())
    fit = open_whole(result, ANALYSIS.kind)
    attrs, changes = Attributes.of(summaries := fit.dataset()), given[TableChanges]
    if changes.coding is None and attrs.variants:  # a cohort keeps counts, so any coding will do
        changes = changes.model_copy(
            update={"coding": next(iter(attrs.variants.values()))["coding"]}
        )
    new = open_cohort(
        cohort, "edge", changes, [*attrs.adjusted_columns, attrs.response], attrs.variants
    )
    edges = Edges.of(summaries).numbers_in(Edges(new.space.labels, new.attributes))
    if (transform := new.attributes["transform"]) != attrs.transform:
        raise BnspError(
            f"The fit's cohort was ingested with {named('transform')} {attrs.transform}, "
            f"and this with {transform}."
        )
    _require_same_kind(summaries, new.space)
    table = new.participants.table
    chosen = ~table.index.isin(list(new.unwanted))
    subjects, adjustment = table.index[chosen], np.zeros((len(table), len(attrs.adjustment_means)))
    adjustment[chosen] = code_new_subjects(new.participants._replace(table=table[chosen]), attrs)
    task = partial(_predict_chunk, fit, new.store, edges, attrs.likelihood)
    batches = (rows[chosen[rows]] for rows in new.store.batches())
    chunks = [(rows, adjustment[rows]) for rows in batches if len(rows)]
    with Runner(**given[Execution].model_dump()) as runner:
        runner.require_visible(fit.location, new.store.location)
        parts = dict(runner.map("Predicting", task, chunks, in_process=False))
    found = np.hstack([parts[number] for number in range(len(chunks))])
    beyond, gaps, *columns = found[:, np.argsort(np.concatenate([rows for rows, _ in chunks]))]
    _check_range(subjects, beyond)
    reasons = judge_scans(new.quality, table).reasons[subjects]
    if len(bad := reasons.index[reasons != ""]):
        warn(StatisticalWarning(f"Do not trust the predictions from bad scans: {listing(bad)}."))
    frame = pd.DataFrame(np.transpose(columns[:3]), subjects.rename("subject"), Predictions._fields)
    lacking = frame["prediction"].isna() & np.isfinite(adjustment[chosen]).all(axis=1)
    if lacking.any():
        who = subjects[lacking]
        logger.warning("Left out for lacking fitted edges (%d): %s.", len(who), listing(who))
    if len(who := subjects[(gaps > 0) & frame["prediction"].notna()]):
        logger.warning("Missing edges were imputed (%d): %s.", len(who), listing(who))
    described = attrs.model_dump(include={"response", "classes", "converged", "convergence_faults"})
    predictions = frame.to_xarray().assign_attrs(described)
    if columns[3:]:
        chances = ("subject", "class"), np.transpose(columns[3:])
        predictions = predictions.assign({"probability": chances, "class": attrs.classes})
    if attrs.response in table:
        trait = table.loc[chosen, attrs.response]
        measured = new.participants.is_measured(attrs.response)
        predictions = _scored(predictions, attrs.likelihood, trait, measured)
        _check_overlap(fit, subjects)
    if out is not None:
        _write(
            _as_table(predictions),
            Location.of(out),
            given[PredictionFile].overwrite,
            [fit.location, *new.sources],
        )
    attrs.warn_unless_converged()
    return predictions


def _require_same_kind(fit: xr.Dataset, new: Space) -> None:
    """Refuse connectomes that were made from time series otherwise than the fit's."""
    ours, theirs = fit.attrs.get("timeseries"), new.attributes.get("timeseries")
    if ours != theirs:
        raise BnspError(
            f"The fit's cohort was ingested with {named('timeseries')} {ours}, and this with "
            f"{theirs}."
        )
    if ours == "tangent":
        reference = reference_in(fit, new.labels["node"].tolist())
        if not np.allclose(reference, new.labels["tangent_reference"], atol=0):
            option = named("tangent_reference", fit.encoding["source"])
            raise BnspError(
                "These tangent connectomes are of another reference than the fit's. Ingest the "
                f"cohort again with {option}."
            )


def _check_range(subjects: pd.Index, beyond: Floats) -> None:
    if np.median(beyond) > _OTHER_UNITS:
        raise BnspError(
            f"A typical subject has {np.median(beyond):.0%} of their weights far outside the fit's "
            "range. Are the two cohorts in the same units, and from the same pipeline?"
        )
    if beyond.any():
        caution = (
            f"Weights far outside the fit's range were capped, up to {beyond.max():.1%} of a "
            f"subject's, in: {listing(subjects[beyond > 0])}."
        )
        warn(StatisticalWarning(caution))


def _scored(
    predictions: xr.Dataset, likelihood: Likelihood, trait: pd.Series, measured: bool
) -> xr.Dataset:
    """Add the trait as the fit codes it, and score the subjects who have it and a prediction."""
    observed = likelihood.code(trait)
    if len(odd := trait[np.isnan(observed)].dropna().unique()):
        caution = f"Not scored, as the fit's {trait.name} has no such value: {listing(odd)}."
        warn(StatisticalWarning(caution))
    if not (measured or likelihood.latent) and (codes := suspect_codes(observed)):
        caution = (
            f"Not scored, as they look like codes for missing: {describe_suspects(trait, codes)}. "
            f"If they are measurements, pass {named('numeric', str(trait.name))}."
        )
        warn(StatisticalWarning(caution))
        observed = np.where(np.isin(observed, codes), np.nan, observed)
    both = np.isfinite(observed + predictions["prediction"].values)
    predictions = predictions.assign(observed=("subject", observed))
    if both.sum() < 2:
        return predictions
    some = Predictions(*(predictions[name].values[both] for name in Predictions._fields))
    scores = likelihood.score(observed[both], some, np.zeros(both.sum(), int))
    listed = (f"{METRICS[name].title} {value:.3g}" for name, value in scores.items())
    logger.info("Scores of the %d who have %s: %s.", both.sum(), trait.name, "; ".join(listed))
    return predictions.assign_attrs(scores={name: float(value) for name, value in scores.items()})


def _check_overlap(fit: Published, subjects: pd.Index) -> None:
    """Say so if some of those who are scored have the ids of people who were fitted."""
    if f"{PARTICIPANTS}/left_out" in fit.paths:
        people, reasons = (fit.read(f"{PARTICIPANTS}/{x}") for x in ("participant_id", "left_out"))
        if count := subjects.map(person_of).isin(people[reasons == ""]).sum():
            logger.warning(
                "%d of them have the ids of fitted people. If they are the same, the scores "
                "flatter the fit: use bnsp validate.",
                count,
            )


def _predict_chunk(
    fit: Published,
    cohort: Published,
    edges: Integers,
    likelihood: Likelihood,
    chunk: tuple[Integers, Floats],
) -> Floats:
    """Give some subjects' shares of edges that are capped and missing, and their predictions.

    The draws are in the users' units, so they carry the scaling of the training data.
    """
    group = PREDICTIVE if f"{PREDICTIVE}/edge_effect" in fit.paths else POSTERIOR

    def pooled(name: str, index: object = ...) -> Floats:
        return np.concatenate(fit.read(f"{group}/{name}", index))

    def of_edges(name: str, absent: float) -> Floats:
        return fit.read(name) if name in fit.paths else np.full(len(edges), absent)

    rows, adjustment = chunk
    weights = cohort.read("weight", rows)[:, edges]
    floor, ceiling = fit.read("weight_floor", ...), fit.read("weight_ceiling", ...)
    fitted = np.isfinite(floor)
    beyond, gaps = ((weights < floor) | (weights > ceiling)), np.isnan(weights) & fitted
    # Format 1 has no means, and so no prediction for a subject with a gap.
    weights = np.clip(np.where(gaps, of_edges("weight_mean", np.nan), weights), floor, ceiling)
    unknown = gaps * of_edges("weight_sd", 0) ** 2
    of_covariates = fit.attributes.get("covariate_correction") or [0] * (1 + adjustment.shape[1])
    of_weights = np.where(fitted, of_edges("edge_correction", 0), np.nan)
    linear = pooled("intercept")[:, None] + correction(
        of_weights, np.array(of_covariates), weights, adjustment
    )
    if adjustment.shape[1]:
        linear += pooled("adjustment_effect") @ adjustment.T
    noise = np.ones(linear.shape) * (1 if likelihood.latent else pooled("noise_sd")[:, None] ** 2)
    for block in edge_blocks(len(edges)):
        effects = pooled("edge_effect", np.s_[:, :, block])
        linear += edge_contributions(effects, weights[:, block])
        if gaps[:, block].any():  # what an imputed edge might have added is more noise
            noise += edge_contributions(np.square(effects, dtype=float), unknown[:, block])
    beyond, gaps = (each.sum(axis=1) / fitted.sum() for each in (beyond, gaps))
    linear[:, gaps > MOST_MISSING] = np.nan
    if not isinstance(likelihood, Ordinal) or likelihood.classifies:
        return np.array([beyond, gaps, *likelihood.predict(linear, noise**0.5, linear[:, :0])])
    draws = linear, noise**0.5, pooled("cutpoints")
    return np.array(
        [beyond, gaps, *likelihood.predict(*draws), *likelihood.class_probabilities(*draws)]
    )


def _as_table(predictions: xr.Dataset) -> bytes:
    table = predictions[list(Predictions._fields)].to_dataframe()
    if "probability" in predictions:
        table = table.join(predictions["probability"].to_pandas().add_prefix("probability_"))
    table = with_people(table.reset_index(), "subject")
    return as_tsv(table if predictions.attrs["converged"] else table.assign(converged=False))


def _write(content: bytes, out: Location, overwrite: bool, sources: list[Location]) -> None:
    folder, name = out.split()
    if folder.read(name) != content:
        if out.exists() and not overwrite:
            raise BnspError(f"{out} exists. {OR_REPLACE}")
        write_file(out, content, sources, personal=True)


def show_predictions(predictions: xr.Dataset, arguments: Mapping[str, Any]) -> str:
    if arguments["out"] is None:
        return _as_table(predictions).decode().rstrip()
    what = Attributes.of(open_store(arguments["result"])).likelihood.words.predicted
    count = predictions["prediction"].count().item()
    return f"Wrote {what} for {count} subjects to {arguments['out']}."
