"""Whole commands, timed from outside, on all the cores. Each takes a generator and a folder."""

import os
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bnsp_dask as bnsp
from benchmarks.cohorts import write_connectomes, write_grayordinates, write_images
from benchmarks.connectome_data import functional, real

COMMAND = (sys.executable, "-c", "from bnsp_dask.cli.main import main; main()")


def run(*arguments):
    """Seconds, and the process's peak memory in GB."""
    started = time.perf_counter()
    process = subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL)
    status, peak = None, 0
    while status is None:  # the kernel's own record would count ours, from before the fork
        peak, status = max(peak, high_water(process.pid)), process.poll()
        time.sleep(0.01)
    if status not in (0, 3):
        raise RuntimeError(f"bnsp {arguments[0]} failed")
    return {"seconds": time.perf_counter() - started, "GB": peak}


def high_water(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return max((int(line.split()[1]) / 1e6 for line in lines if "VmHWM" in line), default=0)


def ingest(files, folder, *options):
    return run("ingest", *files, "--out", folder / "cohort.zarr", "--overwrite", *options)


def fit_voxels(folder, *options, terms="snp*"):
    cohort, out = folder / "cohort.zarr", folder / "maps.zarr"
    return run("voxelwise", cohort, "--terms", terms, "--out", out, "--overwrite", *options)


def whole_brain(rng, folder):
    """58 subjects by 120,000 voxels."""
    ingest(write_images(folder / "warm", rng, voxels=2000, gaps=0.01), folder)
    fit_voxels(folder)  # compiles
    rows = {}
    for name, changes in (("default", {}), ("gaps", {"gaps": 0.1})):
        ingest(write_images(folder / name, rng, **changes), folder)
        rows[name] = fit_voxels(folder)
        rows[name]["largest error"] = bnsp.open_store(folder / "maps.zarr").attrs["max_pip_error"]
        if name == "default":
            rows["one worker"] = fit_voxels(folder, "--workers", 1)
    table = pd.DataFrame(rows).T
    return table.assign(**{"times default": table["seconds"] / table.at["default", "seconds"]})


def grayordinates(rng, folder):
    """58 subjects by 91,282 grayordinates, and by as many voxels: the mean of two data sets."""
    ingest(write_grayordinates(folder / "warm", rng, 20), folder)
    fit_voxels(folder, terms="snp0")  # compiles
    rows, writers = {}, {"voxels": partial(write_images, voxels=91_282)}
    for repeat in range(2):
        for name, write in (writers | {"grayordinates": write_grayordinates}).items():
            read = ingest(write(folder / f"{name}{repeat}", rng), folder)
            rows[name, repeat] = {"ingest": read["seconds"]} | fit_voxels(folder)
    return pd.DataFrame(rows).T.groupby(level=0).mean()


def many_terms(rng, folder):
    """120,000 voxels, with more and more terms."""
    ingest(write_images(folder / "warm", rng, voxels=2000), folder)
    fit_voxels(folder)  # compiles
    rows = {}
    for subjects, terms in ((58, 25), (58, 100), (58, 400), (1000, 1000)):
        ingest(write_images(folder / "files", rng, subjects, terms=terms), folder)
        shutil.rmtree(folder / "files")
        rows[subjects, terms] = fit_voxels(folder)
    return pd.DataFrame(rows).T


def dependent_scans(rng, folder):
    """120,000 voxels, of strangers and of as many scans of families, with repeat visits."""
    rows = {}
    for scans, voxels in ((60, 2000), (120, 120_000), (500, 120_000)):  # the first compiles
        for related in (False, True):
            ingest(write_images(folder / "files", rng, scans, voxels, related=related), folder)
            shutil.rmtree(folder / "files")
            for name, terms in (("3 terms", "snp0,snp1,snp2"), ("24 terms", "snp*")):
                seconds = fit_voxels(folder, terms=terms)["seconds"]
                rows.setdefault((scans, name), {})["related" if related else "strangers"] = seconds
    return pd.DataFrame(rows).T[2:].eval("ratio = related / strangers")


def large_table(rng, folder):
    """Ingest 20 columns of a table, for 5,000 of its people who have features."""
    ids, rows = np.arange(1_000_000, 1_500_000), {}
    features = pd.DataFrame(rng.normal(size=(5000, 30)), pd.Index(ids[:50_000:10], name="eid"))
    features.add_prefix("f").to_csv(folder / "features.csv")
    for people, columns in ((50_000, 1000), (500_000, 1000), (500_000, 10_000)):
        # A pool of rows is repeated, half of whose cells are empty, as writing is the slow part.
        cells = np.char.mod("%.2f", rng.normal(50, 10, (997, columns)))
        pool = [",".join(row) for row in np.where(rng.random(cells.shape) < 0.5, cells, "")]
        with (table := folder / "table.csv").open("w") as file:
            file.write(",".join(["eid", *(f"c{n}" for n in range(columns))]) + "\n")
            file.writelines(f"{who},{pool[who % 997]}\n" for who in ids[:people])
        wanted = ",".join(f"c{n}" for n in range(0, columns, columns // 20))
        files = "table", folder / "features.csv", "--participants", table
        rows[people, columns] = {"file GB": table.stat().st_size / 1e9}
        rows[people, columns] |= ingest(files, folder, "--columns", wanted)
    return pd.DataFrame(rows).T


def fit_network(folder, response, *options):
    out = folder / "network.zarr"
    row = run(
        "network",
        folder / "cohort.zarr",
        "--response",
        response,
        "--out",
        out,
        "--overwrite",
        *options,
    )
    result = bnsp.open_store(out)
    core_seconds = row["seconds"] * os.cpu_count()
    return row | {
        "converged": result.attrs["converged"],
        "sweeps a chain": result.attrs["sweeps"],
        "core s per effective draw": core_seconds / result.attrs["min_ess"],
    }


def _simulated_network(rng, folder, subjects, nodes, *options, explained=None):
    files, truth = write_connectomes(folder / "files", rng, subjects, nodes, explained)
    ingest(files, folder)
    row = fit_network(folder, "y", *options)
    error = bnsp.open_store(folder / "network.zarr")["edge_mean"].values - truth.effects
    shutil.rmtree(folder / "files")
    return row | {"error over effects' size": np.mean(error**2) / np.mean(truth.effects**2)}


def network_fit(rng, folder):
    """Three data sets of 68 regions and 79 subjects, to convergence."""
    _simulated_network(rng, folder, 20, 5, "--draws", 10)  # compiles
    return pd.DataFrame([_simulated_network(rng, folder, 79, 68) for _ in range(3)])


def noisy_network_fit(rng, folder):
    """The same where the edges explain less of the variance, on one worker and on two."""
    _simulated_network(rng, folder, 20, 5, "--draws", 10)
    rows = {
        each: _simulated_network(rng, folder, 79, 68, explained=each) for each in (0.2, 0.5, 0.8)
    }
    rows["the last, one worker"] = {"seconds": fit_network(folder, "y", "--workers", 1)["seconds"]}
    return pd.DataFrame(rows).T


def large_networks(rng, folder):
    """Default fits of large cohorts. The simulated ones have functional connectomes."""
    _simulated_network(rng, folder, 20, 5, "--draws", 10)
    rows = {}
    for nodes, subjects, trait in ((200, 500, "y"), (400, 1000, "y"), (68, 5000, "case")):
        functional(rng, nodes, subjects)[0].ingest(folder / "cohort.zarr")
        rows[f"{nodes} regions, {subjects} subjects, {trait}"] = fit_network(folder, trait)
    real("mice32").ingest(folder / "cohort.zarr")
    return pd.DataFrame(rows | {"mice32": fit_network(folder, "brain_volume_mm3")}).T


def hcp_validation(rng, folder):
    """Ten folds, with the default four methods."""
    real("hcp212").ingest(folder / "cohort.zarr")
    fit_network(folder, "VSPLOT", "--draws", 10)
    options = "--response", "VSPLOT", "--out", folder / "cv.zarr"
    return pd.DataFrame([run("validate", folder / "cohort.zarr", *options)])


def start_up(rng, folder):
    ingest(write_connectomes(folder / "files", rng, 79, 68)[0], folder)
    shortest = ("y", "--warmup", 0, "--draws", 10)
    fit_network(folder, *shortest)
    seconds = {
        "bnsp --help": min(run("--help")["seconds"] for _ in range(5)),
        "a whole fit of ten sweeps": fit_network(folder, *shortest)["seconds"],
    }
    return pd.Series(seconds).to_frame("seconds")
