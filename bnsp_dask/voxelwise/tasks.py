"""The tasks of a voxelwise fit, in the order of their stages."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from bnsp_dask.arrays import Floats, Mask
from bnsp_dask.design.dependence import shares_of
from bnsp_dask.execution.seeds import generator
from bnsp_dask.numerics.discoveries import bayesian_qvalues
from bnsp_dask.spaces import find_space
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.variables import CHUNKS, chunk_slice, variable
from bnsp_dask.voxelwise.averaging import Averaging, average_models
from bnsp_dask.voxelwise.comparison import compare_with_full, draw_splits
from bnsp_dask.voxelwise.learning import SAMPLE_VOXELS
from bnsp_dask.voxelwise.pooling import permutation_count, pool_evidence
from bnsp_dask.voxelwise.screening import Screened, screen_terms
from bnsp_dask.voxelwise.selection import number_clusters
from bnsp_dask.voxelwise.settings import VoxelwiseSettings
from bnsp_dask.voxelwise.shares import Shares
from bnsp_dask.voxelwise.sums import Regressors, Sums, sum_over_subjects
from bnsp_dask.voxelwise.values import CohortValues, measure_noise

LEARNING_TASKS = 8
# With no neighbours to confirm it, a term is mapped only if some feature's pip is above this.
LIKELY = 0.5


@dataclass(frozen=True)
class VoxelwiseTasks:
    cohort: CohortValues
    draft: Draft
    settings: VoxelwiseSettings
    geometry: tuple[str, ...]  # the coordinates that give neighbours; none if there are none
    space_attributes: dict[str, Any]
    smoothing: float | None  # 0 for a test with no pooling, and None for the Bayesian rule
    regressions: int  # the first is of all the terms, and each other one gives one more map
    dependent: bool

    def weigh_scans(self, task: int) -> None:
        self.draft.save("noise", {"levels": measure_noise(self.cohort, self._unweighted(0))})

    def lay_out_shares(self, task: int) -> None:
        self.draft.save("shares", {"penalties": Shares(self._regressors(0)).penalties()})

    def sum_block(self, block: int) -> None:
        (values, wild), ratios = self.cohort.cleaned(block), None
        if self._keeps_values:
            self.draft.save(f"values/{block}", {"values": values})
        self.draft.save(f"cleaning/{block}", {"wild": wild, "zeros": (values == 0).sum()})
        if self.dependent:
            ratios = Shares(self._regressors(0)).estimate(values, **self.draft.load("shares"))
            self.draft.save(f"ratios/{block}", {"ratios": ratios})
        chance = SAMPLE_VOXELS / self.cohort.voxels
        sampled = self._generator("sample", block).random(values.shape[1:]) < chance
        for number in range(self.regressions):
            sums = sum_over_subjects(self._regressors(number), values, ratios)
            self.draft.save(f"sums/{number}-{block}", sums._asdict())
            self.draft.save(f"sample/{number}-{block}", sums.of_voxels(sampled)._asdict())

    def learn(self, averagings: list[Averaging], round_number: int, task: int) -> None:
        """Fit a task's share of the sampled voxels, and save their pips for learning the prior."""
        rng, pips = self._generator("learn", round_number, task), {}
        for number, averaging in enumerate(averagings):
            sums = Sums(**self.draft.load(f"dealt/{number}-{task}"))
            pips[str(number)] = average_models(self._regressors(number), sums, averaging, rng)[
                "pip"
            ]
        self.draft.save(f"learning/{round_number}-{task}", pips)

    def deal_sample(self, regression: int) -> None:
        """Share out the sampled voxels, with like ones together: each cell has a fixed cost."""
        blocks = range(self.cohort.blocks)
        parts = [self.draft.load(f"sample/{regression}-{block}").values() for block in blocks]
        sums = Sums(*map(np.concatenate, zip(*parts, strict=True)))
        for task, voxels in enumerate(np.array_split(np.lexsort(sums.ratios.T), LEARNING_TASKS)):
            self.draft.save(f"dealt/{regression}-{task}", sums.of_voxels(voxels)._asdict())

    def fit_block(self, averagings: list[Averaging], block: int) -> None:
        rng, parts = self._generator("voxels", block), []
        for number, averaging in enumerate(averagings):
            sums = Sums(**self.draft.load(f"sums/{number}-{block}"))
            parts.append(average_models(self._regressors(number), sums, averaging, rng))
        maps = self._joined(parts)
        if self.dependent:
            fitted = maps["n_subjects"] > 0
            maps["variance_share"] = np.where(fitted, shares_of(sums.ratios.T), np.nan)
        self._write_block(block, maps)
        self.draft.save(f"errors/{block}", {"largest": np.fmax.reduce(maps["pip_error"], axis=0)})

    def compare_block(self, averagings: list[Averaging], block: int) -> None:
        values, rng = self.cohort.whole(block), self._generator("compare", block)
        splits = draw_splits(len(values), self._generator("splits"))
        parts = [
            compare_with_full(self._regressors(number), values, splits, averaging, rng)
            for number, averaging in enumerate(averagings)
        ]
        self._write_block(block, self._joined(parts))

    def screen(self, regression: int) -> None:
        fitted = self.draft.read("n_subjects") > 0
        screened = screen_terms(
            self._unweighted(regression),
            partial(self._values_at, fitted),
            self._smoother(fitted),
            self._generator("screen"),
            self._ratios_at(fitted),
            self._regressors(regression).inverse_noise,
        )
        self.draft.save(f"screened/{regression}", screened._asdict())

    def select(self, term: int) -> None:
        starts, settings = self._unweighted(0).term_start, self.settings
        regression = max(term - len(starts) + 2, 0)
        starts = np.append(starts, starts[-1] + np.arange(1, self.regressions))
        pip = self.draft.read("pip", term)
        tested = np.isfinite(pip)
        if self.smoothing is None or not tested.any():
            effects = self.draft.read("effect_mean", slice(*starts[term : term + 2]))
            qvalue = bayesian_qvalues(1 - pip)
            direction = effects[0] if len(effects) == 1 else pip  # several levels have no one sign
        else:
            qvalue, direction = np.full((2, len(pip)), np.nan)
            qvalue[tested], direction[tested] = pool_evidence(
                self._unweighted(regression),
                Screened(**self.draft.load(f"screened/{regression}")),
                0 if regression else term,
                partial(self._values_at, tested),
                self._smoother(tested),
                permutation_count(settings.fdr, bool(self.smoothing)),
                self._generator("permute", term),
                self._ratios_at(tested),
            )
            if not self.smoothing and pip[tested].max() <= LIKELY:
                qvalue[tested] = 1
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

    def _ratios_at(self, wanted: Mask) -> Floats | None:
        if not self.dependent:
            return None
        blocks = (self.draft.load(f"ratios/{n}")["ratios"] for n in range(self.cohort.blocks))
        return np.hstack(list(blocks))[:, wanted]

    def _smoother(self, among: Mask) -> sparse.csr_array:
        if not self.smoothing:
            return sparse.eye_array(among.sum(), dtype=np.float32, format="csr")
        return self._space().smoother(among, self.smoothing)

    def _joined(self, parts: list[dict[str, Floats]]) -> dict[str, Floats]:
        """Put each later regression's first map after those of the first regression's terms."""
        maps = parts[0]
        for name in maps:
            if variable(self.draft.kind, name).dims[0] in ("term", "coefficient"):
                maps[name] = np.vstack([maps[name], *(part[name][:1] for part in parts[1:])])
        return maps

    def _regressors(self, regression: int) -> Regressors:
        return Regressors(**self.draft.load(f"regressors/{regression}"))

    def _unweighted(self, regression: int) -> Regressors:
        """The regressors for the pooled test, which weights every scan by its own noise level."""
        return Regressors(**self.draft.load(f"unweighted/{regression}"))

    def _generator(self, stage: str, *numbers: int) -> np.random.Generator:
        return generator(self.settings.seed, stage, *numbers)

    def _space(self) -> Any:
        return find_space(
            {name: self.draft.read(name) for name in self.geometry}, self.space_attributes
        )

    def _write_block(self, block: int, maps: dict[str, Floats]) -> None:
        for name, values in maps.items():
            self.draft.write(name, np.s_[..., chunk_slice("voxel", block)], values)
