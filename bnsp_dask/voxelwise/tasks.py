"""The tasks of a voxelwise fit, in the order of their stages."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bnsp_dask.arrays import Floats, Mask
from bnsp_dask.execution.seeds import generator
from bnsp_dask.numerics.discoveries import bayesian_qvalues
from bnsp_dask.spaces import find_space
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.variables import CHUNKS, chunk_slice
from bnsp_dask.voxelwise.averaging import Averaging, average_models
from bnsp_dask.voxelwise.comparison import compare_with_full, draw_splits
from bnsp_dask.voxelwise.learning import SAMPLE_VOXELS
from bnsp_dask.voxelwise.pooling import permutation_count, pool_evidence
from bnsp_dask.voxelwise.screening import Screened, screen_terms
from bnsp_dask.voxelwise.selection import number_clusters
from bnsp_dask.voxelwise.settings import VoxelwiseSettings
from bnsp_dask.voxelwise.sums import Regressors, Sums, sum_over_subjects
from bnsp_dask.voxelwise.values import CohortValues, in_batches, measure_noise

LEARNING_TASKS = 8


@dataclass(frozen=True)
class VoxelwiseTasks:
    cohort: CohortValues
    draft: Draft
    settings: VoxelwiseSettings
    geometry: tuple[str, ...]  # the coordinates that give neighbours; none if there are none
    space_attributes: dict[str, Any]
    smoothing: float | None  # None if evidence is not pooled

    def weigh_scans(self, task: int) -> None:
        self.draft.save("noise", {"levels": measure_noise(self.cohort, self._unweighted())})

    def sum_block(self, block: int) -> None:
        values, wild = self.cohort.cleaned(block)
        if self._keeps_values:
            self.draft.save(f"values/{block}", {"values": values})
        self.draft.save(f"cleaning/{block}", {"wild": wild, "zeros": (values == 0).sum()})
        sums = sum_over_subjects(self._regressors(), in_batches(values))
        chance = SAMPLE_VOXELS / self.cohort.voxels
        sampled = self._generator("sample", block).random(len(sums.squares)) < chance
        self.draft.save(f"sums/{block}", sums._asdict())
        self.draft.save(f"sample/{block}", sums.of_voxels(sampled)._asdict())

    def learn(self, averaging: Averaging, round_number: int, task: int) -> None:
        """Fit a task's share of the sampled voxels, and save their pips for learning the prior."""
        step = min(LEARNING_TASKS, self.cohort.blocks)
        blocks = range(task % step, self.cohort.blocks, step)
        parts = [self.draft.load(f"sample/{block}").values() for block in blocks]
        sums = Sums(*map(np.concatenate, zip(*parts, strict=True)))
        sharing = len(range(task % step, LEARNING_TASKS, step))
        sums = sums.of_voxels(np.arange(task // step, len(sums.squares), sharing))
        rng = self._generator("learn", round_number, task)
        pip = average_models(self._regressors(), sums, averaging, rng)["pip"]
        self.draft.save(f"learning/{round_number}-{task}", {"pip": pip})

    def fit_block(self, averaging: Averaging, block: int) -> None:
        sums = Sums(**self.draft.load(f"sums/{block}"))
        maps = average_models(self._regressors(), sums, averaging, self._generator("voxels", block))
        self._write_block(block, maps)
        self.draft.save(f"errors/{block}", {"largest": np.fmax.reduce(maps["pip_error"], axis=0)})

    def compare_block(self, averaging: Averaging, block: int) -> None:
        values, rng = self.cohort.whole(block), self._generator("compare", block)
        splits = draw_splits(len(values), self._generator("splits"))
        self._write_block(
            block, compare_with_full(self._regressors(), values, splits, averaging, rng)
        )

    def screen(self, task: int) -> None:
        fitted = self.draft.read("n_subjects") > 0
        blocks, rng = partial(self._values_at, fitted), self._generator("screen")
        screened = screen_terms(
            self._unweighted(), blocks, self._space().smoother(fitted, self.smoothing), rng
        )
        self.draft.save("screened", screened._asdict())

    def select(self, term: int) -> None:
        regressors, settings = self._unweighted(), self.settings
        pip = self.draft.read("pip", term)
        tested = np.isfinite(pip)
        if self.smoothing is None or not tested.any():
            effects = self.draft.read("effect_mean", regressors.of_term(term))
            qvalue = bayesian_qvalues(1 - pip)
            direction = effects[0] if len(effects) == 1 else pip  # several levels have no one sign
        else:
            qvalue, direction = np.full((2, len(pip)), np.nan)
            qvalue[tested], direction[tested] = pool_evidence(
                regressors,
                Screened(**self.draft.load("screened")),
                term,
                partial(self._values_at, tested),
                self._space().smoother(tested, self.smoothing),
                permutation_count(settings.fdr),
                self._generator("permute", term),
            )
        significant = qvalue <= settings.fdr
        self.draft.write("qvalue", term, qvalue)
        self.draft.write("significant", term, significant)
        clusters = np.zeros(len(pip), int)
        if self.geometry and significant.any():
            clusters = number_clusters(self._space(), significant, direction, settings)
        self.draft.write("cluster", term, clusters)
        if self.smoothing is not None:
            self.draft.write("z_score", term, np.where(tested, direction, np.nan))

    @property
    def _keeps_values(self) -> bool:
        """Whether to copy the values: pooling rereads them, and small cohorts read slowly."""
        return self.smoothing is not None and len(self.cohort.used) < CHUNKS["subject"]

    def _values_at(self, wanted: Mask) -> Iterator[Floats]:
        """Read the voxels in a mask, block by block."""
        for block in range(self.cohort.blocks):
            if (some := wanted[chunk_slice("voxel", block)]).any():
                if self._keeps_values:
                    values = self.draft.load(f"values/{block}")["values"]
                else:
                    values = self.cohort.whole(block)
                yield values if some.all() else values.compress(some, axis=1)

    def _regressors(self) -> Regressors:
        return Regressors(**self.draft.load("regressors"))

    def _unweighted(self) -> Regressors:
        """The regressors for the pooled test, which weights every scan by its own noise level."""
        return Regressors(**self.draft.load("unweighted"))

    def _generator(self, stage: str, *numbers: int) -> np.random.Generator:
        return generator(self.settings.seed, stage, *numbers)

    def _space(self) -> Any:
        return find_space(
            {name: self.draft.read(name) for name in self.geometry}, self.space_attributes
        )

    def _write_block(self, block: int, maps: dict[str, Floats]) -> None:
        for name, values in maps.items():
            self.draft.write(name, np.s_[..., chunk_slice("voxel", block)], values)
