"""What Dask and storage cost."""

import os
import sys
import time
import traceback
import zlib
from collections import Counter
from threading import Thread
from unittest import mock

import google_crc32c
import pandas as pd
from distributed import Client

import bnsp_dask as bnsp
from benchmarks.cohorts import write_images
from benchmarks.commands import fit_voxels, ingest
from bnsp_dask.execution import runner
from bnsp_dask.storage import metadata
from bnsp_dask.storage.arrays import StoredArray
from bnsp_dask.storage.beginning import identify
from bnsp_dask.storage.location import Location


def task_costs(rng, folder, count=2000):
    """Empty tasks on worker processes. The driver and the scheduler share this process."""
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        Client(n_workers=2, threads_per_worker=1, **loopback) as client,
        runner.Runner() as running,
    ):
        draft = running.begin(Location.of(folder / "s"), identify("network result", "", {}), False)
        before = time.process_time(), sum(client.run(time.process_time).values())
        running.run(draft, runner.Stage("Nothing", count, abs))
        after = time.process_time(), sum(client.run(time.process_time).values())
    costs = (pd.Series(after) - before) * 1e3 / count
    return costs.set_axis(["driver and scheduler", "worker"]).to_frame("CPU ms per task")


def storage_share(rng, folder):
    """The default whole-brain fit on one worker, so that the parts add up."""
    ingest(write_images(folder / "files", rng), folder)
    seconds, fit = (
        Counter(),
        Thread(
            target=bnsp.fit_voxelwise,
            args=(folder / "cohort.zarr", "snp*", folder / "maps.zarr"),
            kwargs={"workers": 1},
        ),
    )
    fit.start()
    while fit.is_alive():
        started = time.perf_counter()
        time.sleep(0.005)
        seconds[_activity()] += time.perf_counter() - started
    table = pd.Series(seconds).to_frame("seconds")
    return table.assign(share=table["seconds"] / table["seconds"].sum())


def _activity():
    """By sampling the threads' stacks."""
    stacks = [
        {frame.f_globals["__name__"] for frame, _ in traceback.walk_stack(top)}
        for top in sys._current_frames().values()
    ]
    modules = set().union(*(stack for stack in stacks if "bnsp_dask.execution.runner" in stack))
    if any(name.startswith("bnsp_dask.storage") for name in modules):
        return "storage"
    tasks = {f"bnsp_dask.voxelwise.{name}" for name in ("tasks", "term_tasks", "selecting")}
    return "computing" if tasks & modules else "Dask and the driver"


def integrity_share(rng, folder):
    """What checksums, seals and flushing take of the default whole-brain fit, on one worker."""
    ingest(write_images(folder / "files", rng), folder)
    fit_voxels(folder)  # compiles
    seconds = Counter()

    def timed(owner, name, heading):
        function = getattr(owner, name)

        def timing(*arguments):
            started = time.perf_counter()
            try:
                return function(*arguments)
            finally:
                seconds[heading] += time.perf_counter() - started

        return mock.patch.object(owner, name, timing)

    with (
        timed(os, "fsync", "flushing"),
        timed(zlib, "crc32", "checksums"),
        timed(google_crc32c, "value", "checksums"),
        timed(metadata, "with_checksum", "checksums"),
        timed(StoredArray, "_tag", "checksums"),
    ):
        started = time.perf_counter()
        bnsp.fit_voxelwise(folder / "cohort.zarr", "snp*", folder / "again.zarr", workers=1)
        seconds["the whole fit"] = time.perf_counter() - started
    table = pd.Series(seconds).to_frame("seconds")
    return table.assign(share=table["seconds"] / seconds["the whole fit"])
