"""Both analyses on a simulated cohort, with what they find beside what was planted."""

import logging
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

import bnsp_dask as bnsp  # the demo calls the analyses as a user would
from bnsp_dask.datasets import demo_cohort as planted
from bnsp_dask.datasets.settings import DEMO
from bnsp_dask.datasets.truth import tally, truth_table
from bnsp_dask.errors import BnspError, named
from bnsp_dask.execution.seeds import generator
from bnsp_dask.options import Command, documented
from bnsp_dask.storage.location import Location, PathLike

logger = logging.getLogger(__name__)

_NOTE = "These files were simulated by `bnsp demo` with seed {}. No real person is in them.\n"


class Demo(NamedTuple):
    network: xr.Dataset
    voxelwise: xr.Dataset
    network_findings: pd.DataFrame
    voxelwise_findings: pd.DataFrame


@documented(DEMO)
def demo(
    folder: PathLike = "bnsp-demo",
    *,
    seed: int = 0,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: PathLike | None = None,
) -> Demo:
    """Simulate a cohort, run both analyses on it, and leave their results and reports in a folder.

    Parameters
    ----------
    {parameters}

    Returns
    -------
    Demo
        The results ``network`` and ``voxelwise``, and the tables ``network_findings`` and
        ``voxelwise_findings``, which set them beside what was planted.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> bnsp.demo().voxelwise_findings.query("planted > 0").index.tolist()
    ['cocaine', 'age', 'snp03']
    """
    place, settings, _ = DEMO.check(locals()).values()
    folder, overwrite, seed = place.folder, place.overwrite, settings.seed
    root = Path(folder).expanduser().absolute()
    files = root / "data"
    _simulate(files, seed, overwrite)
    table = files / "participants.tsv"
    how: dict[str, Any] = {"workers": workers, "scheduler": scheduler, "cluster": cluster}
    how["overwrite"] = overwrite

    logger.info("Voxelwise model averaging")
    images = bnsp.ingest_images(
        sorted(files.glob("*_fa.nii.gz")),
        table,
        root / "images.zarr",
        mask=files / "mask.nii.gz",
        **how,
    )
    maps = bnsp.fit_voxelwise(
        images, "cocaine,age,sex,snp*", root / "voxelwise.zarr", adjust="site", seed=seed, **how
    )
    logger.info("Network regression")
    connectomes = bnsp.ingest_connectomes(
        sorted(files.glob("*_connectome.csv")),
        table,
        root / "connectomes.zarr",
        nodes="desikan68",
        **how,
    )
    network = bnsp.fit_network(
        connectomes, "memory", root / "network.zarr", adjust="age", seed=seed, **how
    )
    for name, result in (("voxelwise", maps), ("network", network)):
        bnsp.report(result, root / f"{name}.html", overwrite=overwrite)
    return Demo(network, maps, _network_findings(network), truth_table(maps, planted.BALLS))


def _simulate(files: Path, seed: int, overwrite: bool) -> None:
    """Write the simulated files, with a note that tells them from real ones, which must stay."""
    note = files / "SIMULATED.txt"
    if not note.exists() and not Location.of(files).is_vacant():
        raise BnspError(f"{files} holds files that are not the demo's. Choose another folder.")
    if note.exists() and note.read_text() != _NOTE.format(seed) and not overwrite:
        raise BnspError(
            f"{files} was simulated with another seed. Replace it with {named('overwrite', True)}."
        )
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


def show_demo(run: Demo, arguments: Mapping[str, Any]) -> str:
    parts, show_store = [], pkgutil.resolve_name(Command.show)
    for result, findings, title in (
        (run.voxelwise, run.voxelwise_findings, "Voxels, against the planted truth"),
        (run.network, run.network_findings, "The network, against the planted truth"),
    ):
        table = findings.to_string(na_rep="", float_format="{:.3g}".format)
        parts += [show_store(result), f"{title}\n{table}"]
    parts.append(f"The reports are network.html and voxelwise.html, in {arguments['folder']}.")
    return "\n" + "\n\n".join(parts)
