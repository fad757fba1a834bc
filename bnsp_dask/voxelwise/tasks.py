"""The tasks of a voxelwise fit."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bnsp_dask.execution.seeds import generator
from bnsp_dask.numerics.discoveries import bayesian_qvalues
from bnsp_dask.numerics.jit import Floats
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.opening import Published
from bnsp_dask.storage.variables import chunk_count, chunk_slice
from bnsp_dask.voxelwise.averaging import Design, Method, average_models, sum_over_subjects
from bnsp_dask.voxelwise.kernels.problem import Problem
from bnsp_dask.voxelwise.settings import VoxelwiseSettings


def read_block(cohort: Published, used: Floats, number: int, zeros: str) -> Iterator[Floats]:
    """A block of voxels, a chunk of subjects at a time, with NaN for all that is missing."""
    for chunk in range(chunk_count("subject", len(used))):
        rows = chunk_slice("subject", chunk)
        if used[rows].any():
            values = cohort.read("value", (rows, chunk_slice("voxel", number)))[used[rows]]
            yield np.where(values == 0, np.nan, values) if zeros == "missing" else values


@dataclass(frozen=True)
class Job:
    cohort: Published
    draft: Draft
    settings: VoxelwiseSettings
    method: Method

    def fit_block(self, number: int) -> None:
        design = Design(**self.draft.load("design"))
        problem = Problem(**self.draft.load("problem"))
        used, voxels = self.draft.load("subjects")["used"], chunk_slice("voxel", number)
        sums = sum_over_subjects(design, read_block(self.cohort, used, number, self.settings.zeros))
        rng = generator(self.settings.seed, "voxels", number)
        posterior = average_models(design, problem, sums, self.method, rng)
        for name, maps in posterior._asdict().items():
            self.draft.write(name, np.s_[:, voxels], maps)
        self.draft.write("model_size", voxels, posterior.pip.sum(axis=0))
        self.draft.write("n_subjects", voxels, np.isfinite(sums.lengths) * used.sum())
        self.draft.save(f"errors/{number}", {"largest": posterior.pip_error.max(axis=0)})

    def select_voxels(self, term: int) -> None:
        qvalue = bayesian_qvalues(1 - np.asarray(self.draft.array("pip")[term]))
        self.draft.write("qvalue", term, qvalue)
        self.draft.write("significant", term, qvalue <= self.settings.fdr)
