"""Preparing a large cohort's regression in tiles. It gives what `regression.prepare` does.

Three passes read the cohort, each by blocks of edges. The last leaves the adjusted edges in square
tiles. The smaller Gram matrix is summed from those, and one task decomposes it.
"""

import itertools
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.errors import BnspError
from bnsp_dask.execution.runner import Runner, Stage
from bnsp_dask.network import records, regression
from bnsp_dask.network.dependence import informative_rows
from bnsp_dask.network.memory import SAMPLED_WEIGHTS, streaming_bytes
from bnsp_dask.network.regression import Sample
from bnsp_dask.network.rotation import Covariates, leading
from bnsp_dask.network.tasks import NetworkTasks
from bnsp_dask.network.trait import load_sample
from bnsp_dask.network.weights import NO_EDGE, Weights, edge_blocks, edge_variances, scales_from
from bnsp_dask.storage.draft import SUBJECTS

_PANEL = 2  # blocks along each side of the part of the Gram matrix that one task sums


def prepare_in_tiles(runner: Runner, tasks: NetworkTasks, scans: int, edges: int) -> None:
    steps, blocks = _Steps(tasks, edges), range(len(edge_blocks(edges)))
    of_block, of_gram = streaming_bytes(scans, edges)

    def run(name: str, parts: Any, task: Any, size: int = of_block) -> None:
        runner.run(tasks.draft, Stage.over(name, parts, task, size))

    run("Describing edges", blocks, steps.describe)
    run("Weighing scans", [0], steps.weigh)
    run("Scaling edges", blocks, steps.measure)
    run("Estimating variances", [0], steps.scale, of_gram)
    run("Adjusting edges", blocks, steps.adjust)
    subjects = len(records.load_subjects(tasks.draft).response)
    tiles = _Tiles(steps, subjects, subjects <= records.load_weights(tasks.draft).fitted.sum())
    run("Multiplying edges", tiles.pairs, tiles.multiply)
    run("Decomposing", [0], tiles.decompose, of_gram)
    run("Rotating", range(tiles.longer), tiles.rotate)


@dataclass(frozen=True)
class _Steps:
    tasks: NetworkTasks
    edges: int

    def save(self, name: str, **arrays: Any) -> None:
        self.tasks.draft.save(f"{SUBJECTS}/{name}", arrays)

    def load(self, name: str) -> dict[str, Any]:
        return self.tasks.draft.load(f"{SUBJECTS}/{name}")

    def of_blocks(self, name: str, key: str) -> Floats:
        blocks = range(len(edge_blocks(self.edges)))
        return np.concatenate([self.load(f"{name}/{block}")[key] for block in blocks], axis=-1)

    def describe(self, block: int) -> None:
        sample = self._read(edge_blocks(self.edges)[block])
        described = Weights.of(sample.weights, sample.person)
        weights = described.impute(sample.weights)
        step = -(-self.edges // max(SAMPLED_WEIGHTS // len(weights), 128))
        self.save(f"described/{block}", **described._asdict())
        self.save(f"some/{block}", weights=weights[:, ::step])
        self.save(f"wildest/{block}", sizes=regression.wildest_weights(weights)[:, None])

    def weigh(self, _: int) -> None:
        described = Weights._make(map(partial(self.of_blocks, "described"), Weights._fields))
        if not described.fitted.any():
            raise BnspError(NO_EDGE)
        self.tasks.draft.save("weights", described._asdict())
        sample = self._read(slice(0, 0))._replace(weights=self.of_blocks("some", "weights"))
        noise: Floats = np.ones(len(sample.response))
        if self.tasks.settings.weighs_scans:
            noise = regression.scan_noise(sample, self.of_blocks("wildest", "sizes").max(axis=1))
        self.save("noise", levels=noise)

    def measure(self, block: int) -> None:
        sample, noise = self._imputed(block), self.load("noise")["levels"]
        nesting, weights = regression.subjects_of(sample, noise).nesting, sample.weights
        rows = informative_rows(nesting) if nesting.is_dependent else slice(0)
        self.save(f"informative/{block}", weights=sample.averaged(weights, noise)[rows])
        self.save(f"variances/{block}", of=edge_variances(weights, noise) if weights.size else [])

    def scale(self, _: int) -> None:
        sample, noise = self._read(slice(0, 0)), self.load("noise")["levels"]
        settings, variances = self.tasks.settings, self.of_blocks("variances", "of")
        scales = scales_from(variances, len(noise), settings.preset, settings.standardize)
        if (subjects := regression.subjects_of(sample, noise)).nesting.is_dependent:
            edges = self.of_blocks("informative", "weights") / scales
            subjects = regression.with_ratios(subjects, edges, sample.likelihood)
        shares = regression.variance_shares(sample, subjects)
        records.save_subjects(self.tasks.draft, subjects, scales, noise, shares)

    def adjust(self, block: int) -> None:
        draft, sample = self.tasks.draft, self._imputed(block)
        scaling, covariates = draft.load("scaling"), self.covariates()
        first = records.load_weights(draft).fitted[: edge_blocks(self.edges)[block].start].sum()
        scales = scaling["edge_scales"][first : first + sample.weights.shape[1]]
        weights = sample.averaged(sample.weights, scaling["scan_noise"])
        self.save(f"slopes/{block}", of=(slopes := covariates.slopes(weights, scales)))
        adjusted = covariates.adjusted(weights, scales, slopes)
        for number, rows in enumerate(records.subject_blocks(len(adjusted))):
            self.save(f"adjusted/{number}-{block}", tile=adjusted[rows])

    def covariates(self) -> Covariates:
        subjects = records.load_subjects(self.tasks.draft)
        return Covariates.of(subjects.adjustment, subjects.whitening())

    def _read(self, edges: slice) -> Sample:
        return load_sample(self.tasks.draft, self.tasks.cohort, self.tasks.likelihood, edges)

    def _imputed(self, block: int) -> Sample:
        sample = self._read(edge_blocks(self.edges)[block])
        described = Weights(**self.load(f"described/{block}"))
        return sample._replace(weights=described.impute(sample.weights))


@dataclass(frozen=True)
class _Tiles:
    """The adjusted edges, with the shorter side first: the subjects', or the edges'."""

    steps: _Steps
    subjects: int
    subjects_are_fewer: bool

    @property
    def _counts(self) -> tuple[int, int]:
        rows, columns = records.subject_blocks(self.subjects), edge_blocks(self.steps.edges)
        return (len(rows), len(columns)) if self.subjects_are_fewer else (len(columns), len(rows))

    @property
    def longer(self) -> int:
        return self._counts[1]

    @property
    def pairs(self) -> list[tuple[int, int]]:
        starts = range(0, self._counts[0], _PANEL)
        return list(itertools.combinations_with_replacement(starts, 2))

    def multiply(self, pair: tuple[int, int]) -> None:
        product: Any = 0
        for along in range(self.longer):
            first = self._panel(pair[0], along)
            product += first @ (first if pair[0] == pair[1] else self._panel(pair[1], along)).T
        self.steps.save(f"gram/{pair[0]}-{pair[1]}", part=product)

    def decompose(self, _: int) -> None:
        steps, draft, covariates = self.steps, self.steps.tasks.draft, self.steps.covariates()
        ends = np.cumsum([0, *(len(self._tile(at, 0)) for at in range(self._counts[0]))])
        gram = np.zeros((ends[-1], ends[-1]), order="F")  # only its lower triangle is read
        for first, second in self.pairs:
            part = steps.load(f"gram/{first}-{second}")["part"].T
            gram[ends[second] :, ends[first] :][: len(part), : part.shape[1]] = part
        weights, scales = records.load_weights(draft), draft.load("scaling")["edge_scales"]
        squares, vectors = leading(gram, np.square(weights.sd[weights.fitted] / scales).sum)
        for block, (start, stop) in enumerate(itertools.pairwise(ends)):
            steps.save(f"vectors/{block}", rows=(rows := vectors[start:stop]))
            self._keep(block, rows, squares, covariates, of_subjects=self.subjects_are_fewer)
        steps.save("squares", of=squares)
        padded = np.pad(squares, (len(covariates.triangle), 0))
        records.save_rotation(draft, padded, covariates.root, steps.of_blocks("slopes", "of"))

    def rotate(self, along: int) -> None:
        squares = self.steps.load("squares")["of"]
        rows: Any = 0
        for block in range(self._counts[0]):
            rows += self._tile(block, along).T @ self.steps.load(f"vectors/{block}")["rows"]
        unit = rows / np.sqrt(squares)
        self._keep(along, unit, squares, self.steps.covariates(), not self.subjects_are_fewer)

    def _keep(
        self, block: int, unit: Floats, squares: Floats, covariates: Covariates, of_subjects: bool
    ) -> None:
        """Save a block of singular vectors as the subjects' axes, or as the edges' design."""
        draft = self.steps.tasks.draft
        if of_subjects:
            fixed = covariates.fixed[records.subject_blocks(self.subjects)[block]]
            records.save_axes(draft, block, np.hstack([fixed, unit], dtype=np.float32))
        else:
            design = np.pad(unit * np.sqrt(squares), [(0, 0), (len(covariates.triangle), 0)])
            records.save_design(draft, block, design.astype(np.float32))

    def _tile(self, block: int, along: int) -> Floats:
        if self.subjects_are_fewer:
            return self.steps.load(f"adjusted/{block}-{along}")["tile"]
        return self.steps.load(f"adjusted/{along}-{block}")["tile"].T

    def _panel(self, start: int, along: int) -> Floats:
        blocks = range(self._counts[0])[start : start + _PANEL]
        return np.vstack([self._tile(block, along) for block in blocks])
