"""Both analyses on a simulated cohort, with what they find beside what was planted."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from bnsp_dask.cohort.connectomes import ingest_connectomes
from bnsp_dask.cohort.images import ingest_images
from bnsp_dask.errors import BnspError
from bnsp_dask.execution.seeds import generator
from bnsp_dask.network.fit import fit_network
from bnsp_dask.options import Settings
from bnsp_dask.pipelines import demo_cohort as planted
from bnsp_dask.reporting.page import report
from bnsp_dask.results.truth import tally, truth_table
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.voxelwise.fit import fit_voxelwise

logger = logging.getLogger(__name__)

_NOTE = "These files were simulated by `bnsp demo` with seed {}. No real person is in them.\n"


class Demo(NamedTuple):
    network: xr.Dataset
    voxelwise: xr.Dataset
    network_findings: pd.DataFrame
    voxelwise_findings: pd.DataFrame


def demo(
    folder: PathLike = "bnsp-demo",
    *,
    seed: int | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: PathLike | None = None,
) -> Demo:
    """Simulate a cohort in `folder`, and leave both results there, with their reports."""
    seed = Settings.among(locals()).seed
    root = Path(folder).expanduser().absolute()
    files = root / "data"
    _simulate(files, seed, overwrite)
    table = files / "participants.tsv"
    how: dict[str, Any] = {"workers": workers, "scheduler": scheduler, "cluster": cluster}
    how["overwrite"] = overwrite

    logger.info("Voxelwise model averaging")
    images = ingest_images(
        sorted(files.glob("*_fa.nii.gz")),
        table,
        root / "images.zarr",
        mask=files / "mask.nii.gz",
        **how,
    )
    maps = fit_voxelwise(
        images, "cocaine,age,sex,snp*", root / "voxelwise.zarr", adjust="site", seed=seed, **how
    )
    logger.info("Network regression")
    connectomes = ingest_connectomes(
        sorted(files.glob("*_connectome.csv")),
        table,
        root / "connectomes.zarr",
        nodes="desikan68",
        **how,
    )
    network = fit_network(
        connectomes, "memory", root / "network.zarr", adjust="age", seed=seed, **how
    )
    for name, result in (("voxelwise", maps), ("network", network)):
        report(result, root / f"{name}.html", overwrite=overwrite)
    return Demo(network, maps, _network_findings(network), truth_table(maps, planted.BALLS))


def _simulate(files: Path, seed: int, overwrite: bool) -> None:
    """The note tells our simulated files from a user's real ones, which must not be replaced."""
    note = files / "SIMULATED.txt"
    if not note.exists() and not Location.of(files).is_vacant():
        raise BnspError(f"{files} holds files that are not the demo's. Choose another folder.")
    if note.exists() and note.read_text() != _NOTE.format(seed) and not overwrite:
        raise BnspError(f"{files} was simulated with another seed. Replace it with --overwrite.")
    logger.info("Simulating %d subjects in %s", planted.SUBJECTS, files)
    files.mkdir(parents=True, exist_ok=True)
    note.write_text(_NOTE.format(seed))
    planted.write_demo_cohort(files, generator(seed, "demo"))


def _network_findings(result: xr.Dataset) -> pd.DataFrame:
    node, node_a, node_b = (
        result[name].isin(planted.MEMORY_REGIONS).values for name in ("node", "node_a", "node_b")
    )
    effects = {
        "planted effect": planted.EDGE_EFFECT,
        "estimate": result["edge_mean"].values[node_a & node_b].mean(),
    }
    rows = {
        "regions": tally(node, result["node_selected"].values),
        "edges": tally(node_a & node_b, result["edge_selected"].values) | effects,
    }
    return pd.DataFrame.from_dict(rows, orient="index")
