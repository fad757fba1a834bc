"""The tasks of a screen, in the order of their stages."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.cohort.values import CohortValues
from bnsp_dask.design.dependence import Nesting
from bnsp_dask.design.noise import noise_levels
from bnsp_dask.errors import BnspError
from bnsp_dask.execution.seeds import generator
from bnsp_dask.io.genotypes.bulk import GenotypeFile
from bnsp_dask.screening import calibration
from bnsp_dask.screening.peaks import clump, least_squares
from bnsp_dask.screening.products import Peaks, find_peaks
from bnsp_dask.screening.rows import Rows, centred, independent_variants
from bnsp_dask.screening.settings import ScreenSettings
from bnsp_dask.screening.variables import UNTESTED
from bnsp_dask.storage.draft import Draft

_AT_ONCE = 2**19  # values that are worked on together
FOR_KINSHIP, _FEWEST, _MOST_HELD = 2048, 20, 2**24  # variants, independent ones, and dosages
LEAST_DOF = 20


class Batch(NamedTuple):
    """Some variants: of the file, or null ones that some strips drew."""

    name: str
    places: Integers | None = None
    alleles: int = 0
    strips: tuple[int, ...] = ()  # their first voxels


@dataclass(frozen=True)
class Tasks:
    cohort: CohortValues
    genotypes: GenotypeFile
    draft: Draft
    settings: ScreenSettings

    def prepare(self, sampled: Integers) -> None:
        """Weigh the scans, and find from some `sampled` variants how relatives are related."""
        design, nesting = self.draft.load("design"), self._nesting()
        noise: Floats = np.ones(len(nesting.person))
        if self.settings.weigh_scans:
            levels = noise_levels(self.cohort.sample(), design["adjustment"])
            noise = np.where(self.cohort.checked, levels, 1)
        sample = self._for_kinship(sampled, nesting) if nesting.has_relatives else np.zeros((0, 0))
        if (rows := Rows.of(design["adjustment"], noise, nesting, sample)).dof < LEAST_DOF:
            raise BnspError(
                f"A screen needs {LEAST_DOF} more people with genotypes of their own than the "
                f"adjustment has columns, and here are {rows.dof}."
            )
        self.draft.save("rows", rows.as_arrays())

    def _for_kinship(self, sampled: Integers, nesting: Nesting) -> Floats:
        """Read common variants from all over the file, until there are enough."""
        parts, wanted = [], min(FOR_KINSHIP, _MOST_HELD // nesting.people)
        for start in range(turns := -(-len(sampled) // 256)):
            frequency, missing = _describe(dosages := self._read(sampled[start::turns]))
            parts.append(centred(dosages[(np.abs(frequency - 0.5) <= 0.45) & (missing < 0.5)]))
            if sum(map(len, parts)) >= wanted:
                break
        sample = np.vstack(parts)
        if (worth := independent_variants(sample := sample[sample.any(axis=1)], nesting)) < _FEWEST:
            raise BnspError(
                f"Relatives' kinship cannot be measured on {self.genotypes.path}, whose common "
                f"variants are worth {worth:.0f} independent ones. Screen a whole chromosome, or "
                "map these few with bnsp voxelwise."
            )
        return sample

    def rank(self, strip: slice) -> None:
        """Turn a strip into unit vectors, and draw its share of the null variants."""
        values, rows = self.cohort.whole(strip), self.rows()
        least = math.ceil(round(self.settings.min_coverage * len(values), 6))
        covered = np.flatnonzero((~np.isnan(values)).sum(axis=0) >= least)
        vectors = np.empty((len(covered), len(rows.basis)), np.float32)
        for some in _few(len(covered), len(values)):
            vectors[some] = rows.voxels(values.take(covered[some], axis=1))
        varies = vectors.any(axis=1)
        vectors, numbers = vectors[varies], strip.start + covered[varies]
        self.draft.save(f"voxels/{strip.start}", {"vectors": vectors, "numbers": numbers})
        self.draft.save(f"counts/{strip.start}", {"voxels": len(numbers)})
        for alleles in self.allele_counts(rows) if len(numbers) else ():
            self._draw(strip, vectors, alleles, rows)

    def _draw(self, strip: slice, vectors: Floats, alleles: int, rows: Rows) -> None:
        rng, count = generator(self.settings.seed, "null", strip.start, alleles), self.share(strip)
        towards = vectors[rng.integers(len(vectors), size=count)]
        drawn = (
            calibration.draw_tilted(each, alleles, rows.dof, self.cohort.voxels, rng)
            for each in towards
        )
        counts, log_tilts = zip(*drawn, strict=True)
        unit = rows.unit(centred(np.array(counts, np.float32)))
        own = calibration.half_squares(np.einsum("vr,vr->v", unit, towards, dtype=float), rows.dof)
        log_weights = np.log(len(vectors) / count) + own - log_tilts
        self.draft.save(f"null/{alleles}-{strip.start}", {"unit": unit, "log_weights": log_weights})

    def multiply(self, part: tuple[Batch, int, list[int]]) -> None:
        """Search a numbered slab of strips, for a batch."""
        (batch, slab, strips), rows, draft = part, self.rows(), self.draft
        if batch.places is None:
            saved = [draft.load(f"null/{batch.alleles}-{start}") for start in batch.strips]
            unit, log_weights = (np.concatenate([x[key] for x in saved]) for key in saved[0])
            described = {"log_weights": log_weights}
            del saved
        else:
            unit, described = self._variants(batch.places, rows)
        if slab == 0:
            uneven = [calibration.unevenness(unit[some]) for some in _few(*unit.shape)]
            draft.save(f"described/{batch.name}", described | {"uneven": np.concatenate(uneven)})
        voxels = (tuple(draft.load(f"voxels/{start}").values()) for start in strips)
        peaks = find_peaks(unit, voxels, rows.dof if batch.places is None else 0)
        draft.save(f"peaks/{batch.name}/{slab}", peaks._asdict())

    def merge(self, slabs: int, name: str) -> None:
        peaks, *others = (Peaks(**self.draft.load(f"peaks/{name}/{n}")) for n in range(slabs))
        for each in others:
            peaks.add(each)
        self.draft.save(f"merged/{name}", peaks._asdict())

    def fit_peaks(self, part: tuple[int, slice, Integers, Integers]) -> None:
        """Fit some variants, at their places in the file, whose peaks are in one strip."""
        number, strip, places, voxels = part
        values, dosages = self.cohort.whole(strip), self._read(places)
        rows, nesting, found = self.rows(), self._nesting(), []
        for some in _few(len(places), len(values)):
            pair = values[:, voxels[some] - strip.start], dosages[some][:, nesting.person].T
            found.append(least_squares(*pair, rows, nesting))
        self.draft.save(f"effects/{number}", {"effects": np.hstack(found)})

    def clump(self, part: tuple[int, Integers, Integers, Integers]) -> None:
        number, places, chromosome, position = part
        unit = self.rows().variants(centred(self._read(places)))
        self.draft.save(f"clumps/{number}", {"lead": clump(unit, chromosome, position)})

    def rows(self) -> Rows:
        return Rows.of_arrays(self.draft.load("rows"))

    def allele_counts(self, rows: Rows) -> list[int]:
        fewest = max(2 * self.settings.maf * len(rows.basis), self.settings.min_count)
        return calibration.allele_counts(len(rows.basis), fewest)

    def share(self, strip: slice) -> int:
        """Count the null variants, of each allele count, that a strip draws."""
        return math.ceil(
            calibration.count_null(self.genotypes.variants)
            * (strip.stop - strip.start)
            / self.cohort.voxels
        )

    def _variants(self, places: Integers, rows: Rows) -> tuple[Floats, dict[str, Floats]]:
        """Give the unit vectors of the variants that pass the filters, and describe them all."""
        dosages, settings = self._read(places), self.settings
        frequency, missing = _describe(dosages)
        minor = np.minimum(frequency, 1 - frequency)
        copies = 2 * minor * (1 - missing) * dosages.shape[1]
        untested = np.select(
            [
                missing > settings.max_missing + 1e-9,
                (minor < settings.maf - 1e-9) | (copies < settings.min_count - 1e-6),
            ],
            [UNTESTED.index("too often missing"), UNTESTED.index("too rare")],
        )
        passed, done = np.flatnonzero(untested == 0), 0
        unit = np.empty((len(passed), len(rows.basis)), np.float32)
        for some in _few(len(passed), dosages.shape[1]):
            vectors = rows.variants(centred(dosages[passed[some]]))
            left = vectors.any(axis=1)
            untested[passed[some][~left]] = UNTESTED.index("explained by the adjustment")
            unit[done : (done := done + left.sum())] = vectors[left]
        frequency[untested > 0] = np.nan  # a list of singletons would tell who is in the cohort
        return unit[:done], {"frequency": frequency, "missing_share": missing, "untested": untested}

    def _read(self, places: Integers) -> Floats:
        return self.genotypes.read(places, self.draft.load("people")["samples"])

    def _nesting(self) -> Nesting:
        return Nesting(**self.draft.load("people", Nesting._fields))


def _describe(dosages: Floats) -> tuple[Floats, Floats]:
    """Give each variant's frequency, and its share of missing calls."""
    called = ~np.isnan(dosages)
    calls = called.sum(axis=1)
    sums = dosages.sum(axis=1, dtype=float, where=called)
    return sums / np.where(calls, 2 * calls, np.nan), 1 - calls / dosages.shape[1]


def _few(count: int, length: int) -> Iterator[slice]:
    """Split so many vectors of this length into at least one part, each fit for the cache."""
    step = max(_AT_ONCE // length, 1)
    return (slice(start, start + step) for start in range(0, max(count, 1), step))
