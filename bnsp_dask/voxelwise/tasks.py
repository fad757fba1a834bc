"""The tasks of a voxelwise fit that each take some voxels, and what all its tasks share."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bnsp_dask.arrays import Floats, Mask
from bnsp_dask.cohort.values import CohortValues
from bnsp_dask.design.dependence import shares_of
from bnsp_dask.design.noise import count_present
from bnsp_dask.execution.seeds import generator
from bnsp_dask.spaces import find_space
from bnsp_dask.spaces.space import Space
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.variables import chunk_slice, variable
from bnsp_dask.voxelwise.averaging import Averaging
from bnsp_dask.voxelwise.comparison import compare_with_full, draw_splits
from bnsp_dask.voxelwise.local_prior import LocalPrior
from bnsp_dask.voxelwise.posterior import Findings, block_maps
from bnsp_dask.voxelwise.regressions import by_term
from bnsp_dask.voxelwise.scan_noise import measure_noise
from bnsp_dask.voxelwise.screening import Screened
from bnsp_dask.voxelwise.settings import VoxelwiseSettings
from bnsp_dask.voxelwise.shares import Shares
from bnsp_dask.voxelwise.sums import Regressors, Sums, sum_over_subjects


@dataclass(frozen=True)
class Tasks:
    cohort: CohortValues
    draft: Draft
    settings: VoxelwiseSettings
    geometry: tuple[str, ...]  # the coordinates that give neighbours
    space_attributes: dict[str, Any]
    regressions: int  # the first is of all the terms, and each other one gives one more map
    dependent: bool

    def weigh_scans(self, task: int) -> None:
        unweighted = Regressors(**self.draft.load("unweighted"))
        self.draft.save("noise", {"levels": measure_noise(self.cohort, unweighted)})

    def lay_out_shares(self, task: int) -> None:
        self.draft.save("shares", {"penalties": Shares(self.regressors(0)).penalties()})

    def sum_strip(self, least_subjects: int, strip: slice) -> None:
        values, wild = self.cohort.cleaned(strip)
        ratios: Floats = np.zeros((2, values.shape[1]))
        if self.dependent:
            ratios = Shares(self.regressors(0)).estimate(values, **self.draft.load("shares"))
        usable = count_present(~np.isnan(values)) >= least_subjects
        usable &= np.fmax.reduce(values) > np.fmin.reduce(values)
        found = {
            "wild": wild,
            "zeros": np.count_nonzero(values == 0),
            "usable": usable,
            "ratios": ratios,
        }
        self.draft.save(f"read/{strip.start}", found)
        for number in range(self.regressions):
            sums = sum_over_subjects(self.regressors(number), values, ratios)
            self.draft.save(f"sums/{number}-{strip.start}", sums._asdict())

    def fit_block(self, averagings: list[Averaging], voxels: int, block: int) -> None:
        rng, parts, draft = self.generator("voxels", block), [], self.draft
        for number, averaging in enumerate(averagings):
            saved = (draft.load(f"sums/{number}-{x.start}").values() for x in self._strips(block))
            sums = Sums(*map(np.concatenate, zip(*saved, strict=True)))
            regressors = self.regressors(number)
            screened, tested = self.screened(number), draft.load(f"chances/{number}")
            priors = {
                term: LocalPrior(**draft.load(f"prior/{number}-{term}-{block}"))
                for term in tested["learned"].tolist()
            }
            findings = Findings(screened, priors, tested["chances"], voxels)
            maps, log_odds = block_maps(regressors, sums, averaging, findings, rng)
            draft.save(f"odds/{number}-{block}", {f"term{n}": x for n, x in log_odds.items()})
            parts.append(maps)
        maps = self._joined(parts)
        if not self.settings.tests_terms:
            del maps["z_score"]
        if self.dependent:
            fitted = maps["n_subjects"] > 0
            maps["variance_share"] = np.where(fitted, shares_of(sums.ratios.T), np.nan)
        self._write_block(block, maps)
        draft.save(f"errors/{block}", {"largest": np.fmax.reduce(maps["pip_error"], axis=0)})

    def compare_block(self, averagings: list[Averaging], block: int) -> None:
        rng, strips = self.generator("compare", block), []
        splits = draw_splits(len(self.cohort.checked), self.generator("splits"))
        for values in map(self.cohort.whole, self._strips(block)):
            parts = [
                compare_with_full(self.regressors(number), values, splits, averaging, rng)
                for number, averaging in enumerate(averagings)
            ]
            strips.append(self._joined(parts))
        self._write_block(block, {x: np.concatenate([y[x] for y in strips], -1) for x in strips[0]})

    def usable_in(self, span: slice) -> tuple[Mask, Floats]:
        """Find the voxels that vary and have enough subjects, and give their ratios of variance."""
        strips = [self.draft.load(f"read/{each.start}") for each in self.cohort.strips(span)]
        usable, ratios = (np.hstack([x[name] for x in strips]) for name in ("usable", "ratios"))
        return usable, ratios[:, usable]

    def usable_voxels(self) -> tuple[Mask, Floats]:
        """Give `usable_in` for all the voxels, as the driver has gathered it."""
        usable, ratios = self.draft.load("usable").values()
        return usable, ratios

    def usable_values(self, tile: slice) -> tuple[Floats, Floats]:
        """Read a tile's usable voxels, and give their ratios of variance too."""
        usable, ratios = self.usable_in(tile)
        values, *more = map(self.cohort.whole, self.cohort.strips(tile))
        values = np.hstack([values, *more]) if more else values
        return values if usable.all() else values.compress(usable, axis=1), ratios

    def regressors(self, regression: int) -> Regressors:
        return Regressors(**self.draft.load(f"regressors/{regression}"))

    def screened(self, regression: int) -> Screened:
        """Give the screening's outcome, less the terms that then failed their own tests."""
        return Screened(**self.draft.load(f"kept/{regression}"))

    def generator(self, stage: str, *numbers: int) -> np.random.Generator:
        return generator(self.settings.seed, stage, *numbers)

    def space(self) -> Space:
        labels = {name: self.draft.read(name) for name in self.geometry}
        return find_space(labels, self.space_attributes)

    def _strips(self, block: int) -> list[slice]:
        return self.cohort.strips(self.cohort.blocks[block])

    def _joined(self, parts: list[dict[str, Floats]]) -> dict[str, Floats]:
        maps = parts[0]
        for name in maps if len(parts) > 1 else ():
            if variable(self.draft.kind, name).dims[0] in ("term", "coefficient"):
                maps[name] = by_term([part[name] for part in parts])
        return maps

    def _write_block(self, block: int, maps: dict[str, Floats]) -> None:
        for name, values in maps.items():
            self.draft.write(name, np.s_[..., chunk_slice("voxel", block)], values)
