"""Large cohorts, on all the cores. Each line takes a generator and a folder."""

import contextlib
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
from distributed import Client

import bnsp_dask as bnsp
from benchmarks.cohorts import write_bed, write_images
from benchmarks.commands import fit_network, fit_voxels, high_water, ingest, run
from benchmarks.connectome_data import functional
from bnsp_dask.cohort.opening import open_cohort
from bnsp_dask.execution.runner import Runner
from bnsp_dask.network import fit as network
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.storage.beginning import identify
from bnsp_dask.storage.location import Location

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@contextlib.contextmanager
def small_workers():
    """Two processes of 1 GB. Gives the client, and a function for their peak memory."""
    with Client(n_workers=2, threads_per_worker=1, memory_limit="1GB", **LOOPBACK) as client:
        pids = client.run(os.getpid).values()
        yield client, lambda: max(map(high_water, pids))  # fails if one was restarted


def compile_maps(rng, folder):
    ingest(write_images(folder / "warm", rng, voxels=2000), folder)
    fit_voxels(folder)


def biobank(rng, folder):
    """Ingest and fit 120,000 voxels and 24 terms, on workers of 1 GB."""
    compile_maps(rng, folder)
    rows = {}
    for subjects in (5000, 20_000):
        files = write_images(folder / "files", rng, subjects)
        with small_workers() as (client, peak):
            where = "--scheduler", client.scheduler.address
            reading = ingest(files, folder, *where)
            shutil.rmtree(folder / "files")
            fitting = fit_voxels(folder, *where)
            rows[subjects] = {
                "ingest s": reading["seconds"],
                "fit s": fitting["seconds"],
                "driver GB, ingest": reading["GB"],
                "driver GB, fit": fitting["GB"],
                "worker GB": peak(),
                "terms found": (
                    bnsp.open_store(folder / "maps.zarr").term_qvalue.values < 0.1
                ).sum(),
            }
    return pd.DataFrame(rows).T


def nightly(rng, folder):
    """A pipeline's ingest of 5,000 images of 120,000 voxels, and of 50 more a night later."""
    write_images(folder / "files", rng, 5050)
    later = sorted((folder / "files").glob("*.nii"))[::101]
    for file in later:
        file.rename(file.with_suffix(".later"))
    keys = 'files = "files/*.nii"\nparticipants = "files/participants.tsv"'
    (pipeline := folder / "night.toml").write_text(f'out = "out"\n[ingest.images]\n{keys}')
    rows = {"5,000": run("run", pipeline), "nothing new": run("run", pipeline)}
    for file in later:
        file.with_suffix(".later").rename(file)
    return pd.DataFrame(rows | {"50 more": run("run", pipeline)}).T


def two_workers(rng, folder):
    """A fit on one worker, on two, and twice at once in separate processes of one worker each."""
    compile_maps(rng, folder)
    ingest(write_images(folder / "files", rng, 2000), folder)
    (folder / "cohort.zarr").rename(folder / "images.zarr")
    functional(rng, 200, 500)[0].ingest(folder / "cohort.zarr")
    fit_network(folder, "y", "--draws", 10, "--warmup", 0)  # compiles
    rows = {}
    for name, *command in (
        ("maps", "voxelwise", folder / "images.zarr", "--terms", "snp*"),
        ("network", "network", folder / "cohort.zarr", "--response", "y"),
    ):

        def seconds(workers, out, command=command):
            return run(*command, "--workers", workers, "--out", folder / out, "--overwrite")[
                "seconds"
            ]

        rows[name] = {"one": seconds(1, f"{name}1"), "two": seconds(2, f"{name}2")}
        with ThreadPoolExecutor(2) as threads:
            rows[name]["separate"] = max(threads.map(seconds, [1, 1], [f"{name}3", f"{name}4"]))
    table = pd.DataFrame(rows).T.eval("gain = one / two").eval("possible = 2 * one / separate")
    return table.eval("share = gain / possible")


def many_connectomes(rng, folder):
    """Prepare the regression of 20,000 connectomes of 68 regions, on workers of 1 GB."""
    functional(rng, 68, 20_000)[0].ingest(folder / "cohort.zarr")
    fit = network.Fit(open_cohort(folder / "cohort.zarr"), NetworkSettings(response="y"))
    with small_workers() as (client, peak), client.as_current(), Runner() as runner:
        draft = runner.begin(Location.of(folder / "fit"), identify("network result", "", {}), False)
        started = time.perf_counter()
        network.prepare_in_tiles(runner, fit._begin(draft), 20_000, fit.cohort.space.size)
        row = {"seconds": time.perf_counter() - started, "worker GB": peak()}
    return pd.DataFrame([row | {"the chains' estimate, GB": fit.task_bytes / 1e9}])


def sgemm_rate():
    """Give the GFLOPS of large matrix products on all the cores together."""
    cores, matrix = os.cpu_count(), np.random.default_rng(0).random((4096, 4096), "f4")
    with ThreadPoolExecutor(cores) as threads:
        started = time.perf_counter()
        list(threads.map(lambda _: (matrix @ matrix)[0, 0], range(3 * cores)))
    return 3 * cores * 2 * 4096**3 / (time.perf_counter() - started) / 1e9


def screen(rng, folder):
    """100,000 variants of 1,000 subjects against 120,000 voxels. Three have an effect."""
    ingest(write_images(folder / "files", rng, 1000), folder)
    table = pd.read_csv(folder / "files" / "participants.tsv", sep="\t", index_col=0)
    frequency = np.exp(rng.uniform(np.log(0.02), np.log(0.5), 100_000)).astype("f4")
    counts = sum((rng.random((1000, 100_000), "f4") < frequency).view("i1") for _ in range(2))
    counts[:, [0, 30_000, 60_000]] = table.iloc[:, :3]
    file, rate = write_bed(folder / "all.bed", table.index, counts), sgemm_rate()
    row = run("screen", folder / "cohort.zarr", "--genotypes", file, "--out", folder / "screen")
    found, rate = bnsp.open_store(folder / "screen"), max(rate, sgemm_rate())
    work = 2e-9 * found.variants_tested * found.subjects_used * found.voxels_screened
    null = np.delete(found.variant_p.values, [0, 30_000, 60_000])
    row |= {"sgemm GFLOPS": rate, "share of it": work / row["seconds"] / rate}
    row["FVGWAS's run, s"] = row["seconds"] * 2e-9 * 501_584 * 708 * 193_275 / work
    row |= {f"within {level}": np.sum(null <= level) for level in (0.05, 1e-2, 1e-3, 1e-4)}
    row |= {"inflation": found.inflation, "leads": " ".join(found.bnsp.leads()["variant"])}
    return pd.DataFrame([row]).T
