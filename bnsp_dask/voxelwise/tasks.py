"""The tasks of a voxelwise fit."""

from dataclasses import dataclass

import numpy as np

from bnsp_dask.execution.seeds import generator
from bnsp_dask.numerics.discoveries import bayesian_qvalues
from bnsp_dask.numerics.jit import Floats
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.variables import chunk_count, chunk_slice
from bnsp_dask.voxelwise.averaging import Design, Method, average_models, sum_over_subjects
from bnsp_dask.voxelwise.kernels.problem import Problem
from bnsp_dask.voxelwise.settings import VoxelwiseSettings


@dataclass(frozen=True)
class Job:
    cohort: Location
    draft: Draft
    settings: VoxelwiseSettings
    method: Method

    def fit_block(self, number: int) -> None:
        design = Design(**self.draft.load("design"))
        problem = Problem(**self.draft.load("problem"))
        subjects = self.draft.load("subjects")["used"]
        values, voxels = (self.cohort / "value").array(), chunk_slice("voxel", number)
        rows = (chunk_slice("subject", n) for n in range(chunk_count("subject", len(subjects))))
        batches = (
            self._with_gaps(np.asarray(values[row, voxels])[subjects[row]])
            for row in rows
            if subjects[row].any()
        )
        sums = sum_over_subjects(design, batches)
        rng = generator(self.settings.seed, "voxels", number)
        posterior = average_models(design, problem, sums, self.method, rng)
        for name, maps in posterior._asdict().items():
            self.draft.array(name)[:, voxels] = maps
        self.draft.array("model_size")[voxels] = posterior.pip.sum(axis=0)
        self.draft.array("n_subjects")[voxels] = np.isfinite(sums.lengths) * subjects.sum()

    def select_voxels(self, term: int) -> None:
        qvalue = bayesian_qvalues(1 - np.asarray(self.draft.array("pip")[term]))
        self.draft.array("qvalue")[term] = qvalue
        self.draft.array("significant")[term] = qvalue <= self.settings.fdr

    def _with_gaps(self, values: Floats) -> Floats:
        return np.where(values == 0, np.nan, values) if self.settings.zeros == "missing" else values
