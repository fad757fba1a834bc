"""What a store holds, in words."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bnsp_dask.errors import listing
from bnsp_dask.io.volumes import Grid
from bnsp_dask.results.study_tables import best_methods
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.opening import WORK, StoreLike, locate, open_store, read_attributes
from bnsp_dask.storage.participants import read_participants
from bnsp_dask.storage.variables import is_cohort


def info(store: StoreLike) -> dict[str, str]:
    """The lines that `bnsp info` prints, by heading. An unfinished store gives its progress."""
    location = locate(store)
    if read_attributes(location) is None and (plan := read_attributes(location / WORK)):
        return _progress(Draft(location, plan["kind"], plan["fingerprint"]))
    dataset = open_store(location.url)
    kind = dataset.attrs["kind"]
    lines = {"Store": f"{location} ({kind}, format {dataset.attrs['format_version']})"}
    if kind == "study result":
        return lines | _study(dataset)
    lines["Subjects"] = str(dataset.attrs.get("subjects_used") or dataset.sizes["subject"])
    if left_out := dataset.attrs["subjects_left_out"]:
        lines["Left out"] = listing(f"{subject} ({why})" for subject, why in left_out.items())
    if variants := dataset.attrs["variants"]:
        lines["Variants"] = listing(itertools.starmap(_variant, variants.items()), 30)
    if is_cohort(kind):
        return lines | _cohort(location, dataset)
    if dataset.attrs["adjusted_for"]:
        lines["Adjusted for"] = listing(dataset.attrs["adjusted_for"])
    if references := dataset.attrs["reference_levels"]:
        lines["Reference levels"] = listing(f"{term}: {to}" for term, to in references.items())
    if kind == "voxelwise result":
        return lines | _voxelwise(dataset)
    lines["Response"] = dataset.attrs["response"]
    if classes := dataset.attrs["classes"]:
        lines["Response"] += f", binary; the positive class is {classes[1]}, against {classes[0]}"
    return lines | (_network(dataset) if kind == "network result" else _validation(dataset))


def _variant(name: str, own: dict[str, Any]) -> str:
    imputed = f"; imputed calls: {own['imputed']}" if own.get("imputed") else ""
    return f"{name} (counts {own['counted']}, {own['coding']}{imputed})"


def _progress(draft: Draft) -> dict[str, str]:
    lines = {"Store": f"{draft.location} ({draft.kind}, unfinished: run its command to resume)"}
    for stage, count in draft.stages().items():
        lines[stage] = f"{sum(draft.is_done(stage, n) for n in range(count))} of {count} tasks"
    return lines


def _cohort(location: Location, cohort: xr.Dataset) -> dict[str, str]:
    if "feature" in cohort.coords:
        lines = {"Features": f"{cohort.sizes['voxel']:,} ({listing(cohort['feature'].values, 3)})"}
    elif "voxel" in cohort.dims:
        lines = {"Voxels": f"{cohort.sizes['voxel']:,}", "Grid": str(Grid(**cohort.attrs["grid"]))}
    else:
        lines = {
            "Regions": f"{cohort.sizes['node']} ({listing(cohort['node'].values, 3)})",
            "Edges": f"{cohort.sizes['edge']:,}",
            "Transform": cohort.attrs["transform"] or "none",
        }
        if gaps := int(cohort["weight"].isnull().any("subject").sum()):
            lines["Edges"] += f"; {gaps:,} are missing in some subject, and fits leave those out"
    table = read_participants(location)
    for name, column in list(table.items())[:30]:
        lines[f"Column {name}"] = _column(column)
    if len(table.columns) > 30:
        lines["More columns"] = listing(table.columns[30:])
    return lines


def _column(column: pd.Series) -> str:
    missing = f"; {count} missing" if (count := column.isna().sum()) else ""
    if pd.api.types.is_numeric_dtype(column):
        return f"numeric, {column.min():g} to {column.max():g}{missing}"
    levels = (f"{level} ({n})" for level, n in column.value_counts().sort_index().items())
    return f"categorical: {listing(levels, 6)}{missing}"


def _verdict(result: xr.Dataset) -> str:
    return (
        "yes"
        if result.attrs["converged"]
        else f"NO: {'; '.join(result.attrs['convergence_faults'])}"
    )


def _validation(result: xr.Dataset) -> dict[str, str]:
    settings = result.attrs["settings"]
    together = f", keeping each {settings['groups']} together" if settings["groups"] else ""
    lines = {
        "Folds": f"{settings['folds']}{together}; repeats: {settings['repeats']}",
        "Converged": _verdict(result),
    }
    for method, scores in result["score"].to_pandas().iterrows():
        lines[method] = "  ".join(
            f"{metric} {value:<7.3g}" for metric, value in scores.items()
        ).strip()
    return lines


def _study(result: xr.Dataset) -> dict[str, str]:
    wins = best_methods(result).value_counts()
    return {
        "Cases": f"{listing(result['case'].values)}; repeats: {result.sizes['repeat']}",
        "Methods": listing(result["method"].values),
        "Converged": _verdict(result),
        "Lowest error": listing(f"{name} in {count}" for name, count in wins.items()),
    }


def _network(result: xr.Dataset) -> dict[str, str]:
    attrs, settings = result.attrs, result.attrs["settings"]
    figures = (
        f"largest R-hat {attrs['max_rhat']:.3f}, fewest effective draws {attrs['min_ess']:.0f}"
    )
    probability = result["node_probability"].to_series().sort_values(ascending=False)
    nodes = [f"{name} ({p:.2f})" for name, p in probability[probability > 0.5].items()]
    ranks = result["rank_probability"].to_series()
    unfitted = result.sizes["edge"] - attrs["edges_fitted"]
    return {
        "Prior": f"{settings['preset']}, rank at most {settings['rank']}",
        "Chains": f"{settings['chains']} of {attrs['sweeps']:,} sweeps; "
        f"{attrs['draws']:,} draws kept of each, thinned by {attrs['thinning']}",
        "Converged": f"{_verdict(result)} ({figures})",
        "Edges fitted": f"{attrs['edges_fitted']:,}"
        + (f"; {unfitted:,} left out as constant or incomplete" if unfitted else ""),
        "Effective rank": f"{ranks.idxmax()}, with probability {ranks.max():.2f}",
        "Regions selected": f"{len(nodes)} of {len(probability)}"
        + (f": {listing(nodes)}" if nodes else ""),
        "Edges selected": f"{result['edge_selected'].values.sum()} "
        f"at a false discovery rate of {settings['fdr']:g}",
    }


def _voxelwise(result: xr.Dataset) -> dict[str, str]:
    attrs, settings, method = result.attrs, result.attrs["settings"], result.attrs["method"]
    if attrs["max_pip_error"]:
        method += f"; largest standard error of a probability {attrs['max_pip_error']:.3f}"
    subjects, fitted = result["n_subjects"].values, f"{attrs['voxels_fitted']:,}"
    if partial := np.count_nonzero((subjects > 0) & (subjects < attrs["subjects_used"])):
        fitted += f", {partial:,} of them without some subjects"
    if unfitted := np.count_nonzero(subjects == 0):
        fitted += (
            f"; {unfitted:,} left out as constant or under {settings['min_coverage']:.0%} covered"
        )
    rule = "the Bayesian rule"
    if pooling := attrs["pooling"]:
        rule = (
            f"pooling over {pooling['smoothing']:.3g} mm and {pooling['permutations']} permutations"
        )
    counts, clusters = (
        result["significant"].sum("voxel").values,
        result["cluster"].max("voxel").values,
    )
    found = (
        f"{term} ({count:,}; clusters: {number})" if attrs["grid"] else f"{term} ({count:,})"
        for term, count, number in zip(result["term"].values, counts, clusters, strict=True)
        if count
    )
    return {
        "Terms": listing(result["term"].values),
        **({"Cautions": "; ".join(attrs["cautions"][:10])} if attrs["cautions"] else {}),
        "Prior": f"g = {attrs['g']:g}, inclusion {attrs['inclusion']}",
        "Method": method,
        "Converged": _verdict(result),
        "Voxels fitted": fitted,
        "Selection": f"{rule}, at a false discovery rate of {settings['fdr']:g} for each term",
        "Voxels selected": listing(found, 30) or "none",
    }
