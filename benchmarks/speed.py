"""python -m benchmarks.speed [LINE ...]: every figure of docs/benchmarks.md. Needs Linux."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

from benchmarks import commands, kernels, overheads, replay, scale
from bnsp_dask.execution.blas import single_threaded_blas

KERNELS = (kernels.voxel_kernels, kernels.network_sweep, kernels.effective_draws, kernels.table_11)
RUNS = (
    commands.whole_brain,
    commands.grayordinates,
    commands.many_terms,
    commands.dependent_scans,
    scale.biobank,
    scale.nightly,
    scale.two_workers,
    scale.many_connectomes,
    scale.screen,
    replay.thousand_cores,
    commands.large_table,
    commands.network_fit,
    commands.noisy_network_fit,
    commands.large_networks,
    commands.hcp_validation,
    commands.start_up,
    overheads.task_costs,
    overheads.storage_share,
    overheads.integrity_share,
)
LINES = {measure.__name__.replace("_", "-"): measure for measure in (*KERNELS, *RUNS)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", nargs="*", default=LINES, help=", ".join(LINES))
    print("BLAS kernels:", {pool.get("architecture") for pool in threadpool_info()})
    for line in parser.parse_args().lines:
        with single_threaded_blas(), tempfile.TemporaryDirectory() as folder:
            rng, measure = np.random.default_rng(0), LINES[line]
            table = measure(rng) if measure in KERNELS else measure(rng, Path(folder))
        print(f"\n{line}\n{table.to_string(float_format='{:.4g}'.format)}", flush=True)
