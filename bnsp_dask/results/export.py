"""A result as NIfTI maps and TSV tables."""

import gzip
import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd
import xarray as xr

from bnsp_dask.errors import BnspError, warn_unless_converged
from bnsp_dask.io.volumes import Grid, to_image
from bnsp_dask.io.writing import as_tsv, file_labels
from bnsp_dask.results.accessor import Queries
from bnsp_dask.results.map_tables import feature_table
from bnsp_dask.results.study_tables import score_table, summary_table
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.storage.opening import StoreLike, locate, open_store
from bnsp_dask.storage.variables import is_cohort

MANIFEST = "export.json"
# Each variable's label in file names, and its value where nothing was fitted.
_MAPS = {
    "pip": ("pip", 0),
    "qvalue": ("qvalue", 1),
    "significant": ("significant", 0),
    "z_score": ("z", 0),
    "cluster": ("cluster", 0),
    "effect_mean": ("effect", 0),
    "effect_sd": ("sd", 0),
    "model_size": ("modelsize", 0),
    "n_subjects": ("nsubjects", 0),
    "any_significant": ("anysignificant", 0),
    "acceptance": ("acceptance", 0),
    "frequency_correlation": ("frequencycorrelation", 0),
}


def export(result: StoreLike, out: PathLike, *, overwrite: bool = False) -> list[str]:
    """Write a result's maps and tables into the folder or URL `out`, and return their paths."""
    location = locate(result)
    dataset = open_store(location.url)
    if is_cohort(dataset.attrs["kind"]):
        raise BnspError(f"{location} is a cohort. Export takes the result of an analysis.")
    contents = dict(_FILES[dataset.attrs["kind"]](dataset))
    if variants := dataset.attrs.get("variants"):
        table = pd.DataFrame.from_dict(variants, orient="index")
        contents["variants.tsv"] = table.rename_axis("variant").reset_index()
    folder = Location.of(out)
    _make_room(folder, dataset.attrs["fingerprint"], list(contents), overwrite)
    folder.write_json(MANIFEST, {"files": list(contents), **dataset.attrs})
    warn_unless_converged(dataset.attrs)
    for name, content in contents.items():
        folder.write(name, _as_bytes(content, dataset))
    return [(folder / name).url for name in (*contents, MANIFEST)]


def _as_bytes(content: Any, result: xr.Dataset) -> bytes:
    if isinstance(content, pd.DataFrame):
        return as_tsv(content.assign(converged=result.attrs["converged"]))
    if isinstance(content, dict):
        return json.dumps(content, indent=2).encode()
    index = tuple(result[axis].values for axis in "ijk")
    image = to_image(content.values, index, Grid(**result.attrs["grid"]), _MAPS[content.name][1])
    return gzip.compress(image.to_bytes(), compresslevel=1, mtime=0)


def _manifest(folder: Location) -> tuple[set[str], str | None]:
    """The files of an earlier export, and its result's fingerprint."""
    try:
        earlier = json.loads(folder.read(MANIFEST) or "")
        return set(earlier["files"]), earlier["fingerprint"]
    except (ValueError, KeyError, TypeError):
        return set(), None


def is_exported(fingerprint: str, folder: Location) -> bool:
    files, own = _manifest(folder)
    return own == fingerprint and files <= set(folder.children())


def _make_room(folder: Location, fingerprint: str, names: list[str], overwrite: bool) -> None:
    """Maps of two results must not mix in one folder, and the user's own files must stay."""
    if folder.is_file():
        raise BnspError(f"{folder} is a file, but --out should name a folder.")
    theirs, own = _manifest(folder)
    in_the_way = {*theirs, *names, MANIFEST}.intersection(folder.children())
    if in_the_way and not (own == fingerprint or overwrite):
        raise BnspError(
            f"{folder} holds {min(in_the_way)}, which is not from this result. "
            "Choose another --out, or replace it with --overwrite."
        )
    if folders := [name for name in in_the_way if not (folder / name).is_file()]:
        raise BnspError(f"{folder / folders[0]} is a folder. Choose another --out.")
    for name in in_the_way - {MANIFEST}:
        folder.delete(name)


def _network_files(result: xr.Dataset) -> Iterator[tuple[str, Any]]:
    for name, dim in (("nodes.tsv", "node"), ("edges.tsv", "edge"), ("ranks.tsv", "rank")):
        labels = [label for label, own in result.coords.items() if own.dims == (dim,)]
        order = [dim, *sorted(str(label) for label in labels if label != dim)]
        order += [str(key) for key, own in result.data_vars.items() if own.dims == (dim,)]
        yield name, pd.DataFrame({key: result[key].values for key in order})
    if "lobe" in result.coords:
        yield "lobes.tsv", Queries(result).lobes().reset_index()
    positions = result[["latent_position", "latent_position_sd"]].to_dataframe(
        ["node", "dimension"]
    )
    yield "positions.tsv", positions.filter(regex="^(latent|dimension)_").reset_index()


def _validation_files(result: xr.Dataset) -> Iterator[tuple[str, Any]]:
    yield "scores.tsv", result["score"].to_dataset("metric").to_dataframe().reset_index()
    predictions = result[["fold", "observed", "prediction", "lower", "upper"]]
    table = predictions.to_dataframe(["method", "repeat", "subject"]).reset_index()
    yield "predictions.tsv", table.rename(columns={"subject": "participant_id"})


def _study_files(result: xr.Dataset) -> Iterator[tuple[str, Any]]:
    yield "scores.tsv", score_table(result).reset_index()
    yield "summary.tsv", summary_table(result).reset_index()
    for name, variables in (
        ("nodes", ["node_probability", "node_active"]),
        ("ranks", ["rank_probability"]),
    ):
        table = result[variables].to_dataframe(result[variables[0]].dims)
        yield f"{name}.tsv", table.dropna().reset_index()


def _with_sidecar(stem: str, single: xr.DataArray, result: xr.Dataset) -> Iterator[tuple[str, Any]]:
    labels = {
        str(dim).capitalize(): single[dim].item()
        for dim in ("term", "coefficient")
        if dim in single.coords
    }
    yield f"{stem}.nii.gz", single
    yield (
        f"{stem}.json",
        labels
        | {
            "Description": single.attrs["description"],
            "ValueWhereNotFitted": _MAPS[str(single.name)][1],
            "FalseDiscoveryRate": result.attrs["settings"]["fdr"],
            "AdjustedFor": result.attrs["adjusted_for"],
            "Converged": result.attrs["converged"],
            "GeneratedBy": [
                {"Name": "bnsp-dask", "Version": result.attrs["versions"]["bnsp-dask"]}
            ],
        },
    )


def _voxelwise_files(result: xr.Dataset) -> Iterator[tuple[str, Any]]:
    labels = file_labels(dict.fromkeys([*result["term"].values, *result["coefficient"].values]))
    queries = Queries(result)
    result = result.assign(any_significant=queries.any_significant())
    for name in (name for name in _MAPS if name in result and result.attrs["grid"]):
        maps, ending = result[name], f"stat-{_MAPS[name][0]}_statmap"
        if maps.ndim == 1:
            yield from _with_sidecar(ending, maps, result)
            continue
        for single in maps:
            stem = f"term-{labels[single[maps.dims[0]].item()]}_{ending}"
            yield from _with_sidecar(stem, single, result)
    terms = result["term"].values
    counts = {
        "prior_probability": result["prior_probability"].values,
        "voxels_significant": result["significant"].sum("voxel").values,
        "mean_pip": result["pip"].mean("voxel").values,
    }
    yield "terms.tsv", pd.DataFrame({"term": terms, "label": [labels[t] for t in terms], **counts})
    coefficients = result["coefficient"].values
    named = {"coefficient": coefficients, "label": [labels[c] for c in coefficients]}
    yield "coefficients.tsv", pd.DataFrame(named)
    if result.attrs["planted"] is not None:
        yield "truth.tsv", queries.against_truth().reset_index()
    for name, needs, table in (
        ("features", "feature", partial(feature_table, result)),
        ("clusters", "x", queries.clusters),
        ("regions", "region", queries.regions),
        ("chain_summary", "acceptance", queries.chain_summary),
        ("model_fit", "dic", queries.model_fit),
        ("full_model", "dic", queries.full_model),
    ):
        if needs in result:
            yield f"{name}.tsv", table()


_FILES = {
    "network result": _network_files,
    "voxelwise result": _voxelwise_files,
    "validation result": _validation_files,
    "study result": _study_files,
}
