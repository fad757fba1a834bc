"""A simulation of 1,000 cores: the real tasks, on a real scheduler, with workers that sleep.

The fit is of 50,000 subjects, 500,000 voxels and 100 terms. Its tasks' costs are measured in two
real fits: of all the subjects at a few voxels, and of all the voxels in a few subjects.
"""

import dataclasses
import functools
import time
from collections import defaultdict
from unittest import mock

import numpy as np
import pandas as pd
from distributed import Client

import bnsp_dask as bnsp
from benchmarks.cohorts import write_images
from benchmarks.commands import ingest
from benchmarks.scale import LOOPBACK, compile_maps
from bnsp_dask.cohort.values import spans, tile_width
from bnsp_dask.execution.runner import Runner
from bnsp_dask.storage.beginning import identify
from bnsp_dask.storage.location import Location

SUBJECTS, VOXELS, TERMS, CORES = 50_000, 500_000, 100, 1000
FEW_SUBJECTS, FEW_VOXELS = 300, 4000  # enough to fill all the groups that flip, and a block
_BY_TILE = ("Reading voxels", "Correlating terms", "Scoring terms", "Measuring terms")
_BY_SUBJECTS = (*_BY_TILE, "Weighing scans", "Preparing to screen", "Fitting voxels")


def measured_fit(rng, folder, subjects, voxels):
    """Give each stage with its tasks' seconds, and the seconds that the driver takes alone."""
    ingest(write_images(folder / f"files-{subjects}", rng, subjects, voxels, TERMS), folder)
    stages, seconds, run = {}, defaultdict(list), Runner.run

    def timed(runner, draft, stage, in_process=False):
        def task(part):
            started = time.perf_counter()
            stage.task(part)
            seconds[stage.name].append(time.perf_counter() - started)

        stages[stage.name] = stage
        run(runner, draft, dataclasses.replace(stage, task=task), in_process=True)

    started = time.perf_counter()
    with mock.patch.object(Runner, "run", timed):
        bnsp.fit_voxelwise(folder / "cohort.zarr", "snp*", folder / f"maps-{subjects}")
    return stages, seconds, time.perf_counter() - started - sum(map(sum, seconds.values()))


def sleep(carried, seconds):
    """Stand in for a task, and carry all that it does."""
    time.sleep(seconds)


def thousand_cores(rng, folder):
    compile_maps(rng, folder)
    stages, of_subjects, first = measured_fit(rng, folder, SUBJECTS, FEW_VOXELS)
    _, of_voxels, second = measured_fit(rng, folder, FEW_SUBJECTS, VOXELS)
    tiles, costs = len(spans(slice(0, VOXELS), tile_width(SUBJECTS))), {}
    for name in stages:
        count = tiles if name in _BY_TILE else len(of_voxels[name])
        costs[name] = np.resize((of_subjects if name in _BY_SUBJECTS else of_voxels)[name], count)
    options = {"n_workers": 2, "threads_per_worker": CORES // 2, "memory_limit": 0, **LOOPBACK}
    rows = {"The driver alone": dict.fromkeys(("core s", "replayed s"), first + second)}
    with Client(**options) as client, client.as_current(), Runner() as runner:
        draft = runner.begin(Location.of(folder / "s"), identify("voxelwise result", "", {}), False)
        for name, seconds in costs.items():
            started, task = time.perf_counter(), functools.partial(sleep, stages[name].task)
            runner.run(draft, type(stages[name]).over(name, seconds.tolist(), task, 0))
            rows[name] = {"core s": seconds.sum(), "replayed s": time.perf_counter() - started}
            rows[name] |= {"tasks": len(seconds), "longest s": seconds.max()}
    table = pd.DataFrame(rows).T
    table.loc["All"] = table.sum()
    return table.assign(efficiency=table["core s"] / table["replayed s"] / CORES)
