"""The stages of a screen, and the small steps that the driver takes between them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.errors import BnspError, listing, named
from bnsp_dask.execution.runner import Runner, Stage
from bnsp_dask.io.genotypes.bulk import Catalogue
from bnsp_dask.screening.calibration import Curve, pvalues
from bnsp_dask.screening.peaks import CLUMP_BASES, CLUMPED
from bnsp_dask.screening.tasks import FOR_KINSHIP, Batch, Tasks
from bnsp_dask.screening.variables import UNTESTED

_IN_A_BATCH, _LEAST_BATCH, _MOST_BATCH = 2**23, 512, 8192  # dosages; variants
_IN_A_TASK = 2**39  # multiplications, which take some ten seconds


def batch_size(people: int) -> int:
    return int(np.clip(_IN_A_BATCH // people // 512 * 512, _LEAST_BATCH, _MOST_BATCH))


class Stages:
    def __init__(self, runner: Runner, tasks: Tasks, catalogue: Catalogue, people: int) -> None:
        self.runner, self.tasks, self.catalogue, self.draft = runner, tasks, catalogue, tasks.draft
        self.batch = batch_size(people)
        self.biallelic = np.flatnonzero(~catalogue.multiallelic)
        self.voxels = self.null_variants = 0
        self.curves: list[Curve] = []

    def run(self) -> pd.DataFrame:
        """Run them all, and give the variables on `variant`."""
        tasks, strips = self.tasks, self.tasks.cohort.strips()
        sampled = self.biallelic[:: -(-len(self.biallelic) // (32 * FOR_KINSHIP))]
        self._run("Preparing", [self.catalogue.places[sampled]], tasks.prepare)
        self._run("Ranking voxels", strips, tasks.rank)
        counts = [self.draft.load(f"counts/{each.start}")["voxels"] for each in strips]
        if not (strips := [each for each, count in zip(strips, counts, strict=True) if count]):
            raise BnspError(
                "No voxel can be screened: each is constant, or has too few subjects. "
                f"See {named('zeros')} and {named('min_coverage')}."
            )
        self.voxels, found = sum(counts), self._search(strips)
        tested = np.flatnonzero(found["untested"] == 0)
        found["lead"] = self._clump(
            found["variant_p"].to_numpy(), found.pop("largest").to_numpy(), tested
        )
        effects = self._fit_peaks(found["peak_voxel"].to_numpy(), strips)
        names = ("peak_effect", "peak_standard_error", "peak_p")
        return found.assign(**dict(zip(names, effects, strict=True)))

    def _run(self, name: str, parts: Sequence[Any], task: Callable[[Any], None]) -> None:
        self.runner.run(self.draft, Stage.over(name, parts, task))

    def _search(self, strips: list[slice]) -> pd.DataFrame:
        tasks, rows, starts = self.tasks, self.tasks.rows(), [each.start for each in strips]
        places = _split(self.catalogue.places[self.biallelic], self.batch)
        real = [Batch(str(number), each) for number, each in enumerate(places)]
        groups = _split(starts, max(self.batch // tasks.share(strips[0]), 1))
        null = [
            [Batch(f"null-{alleles}-{each[0]}", None, alleles, tuple(each)) for each in groups]
            for alleles in tasks.allele_counts(rows)
        ]
        batches = [*real, *(batch for each in null for batch in each)]
        in_a_strip = self.batch * len(rows.basis) * tasks.cohort.strips()[0].stop
        slabs = _split(starts, max(_IN_A_TASK // in_a_strip, 1))
        parts = [(batch, *slab) for batch in batches for slab in enumerate(slabs)]
        self._run("Screening variants", parts, tasks.multiply)
        self._run("Finding peaks", [x.name for x in batches], partial(tasks.merge, len(slabs)))
        for drawn in map(self._gathered, null):
            log_weights = drawn["log_weights"] - drawn["log_total"]
            self.curves.append(Curve.fit(drawn["largest"], log_weights, drawn["uneven"], rows.dof))
            self.null_variants += len(log_weights)
        return self._table(self._gathered(real), rows.dof)

    def _gathered(self, batches: list[Batch]) -> dict[str, Any]:
        load = self.draft.load
        parts = [load(f"described/{x.name}") | load(f"merged/{x.name}") for x in batches]
        return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}

    def _table(self, found: dict[str, Any], dof: int) -> pd.DataFrame:
        described = {key: found[key] for key in ("frequency", "missing_share", "untested")}
        table = pd.DataFrame(described, self.biallelic).reindex(self.catalogue.variants.index)
        table = table.fillna({"untested": UNTESTED.index("multi-allelic")}).astype(
            {"untested": int}
        )
        if not len(tested := table.index[table["untested"] == 0]):
            counts = table["untested"].value_counts().items()
            causes = listing(f"{count:,} are {UNTESTED[why]}" for why, count in counts)
            raise BnspError(
                f"No variant can be tested: {causes}. "
                f"See {named('maf')}, {named('min_count')} and {named('max_missing')}."
            )
        chance = pvalues(self.curves, found["largest"], found["uneven"], dof)
        table["variant_p"] = pd.Series(chance, tested)
        table["largest"] = pd.Series(found["largest"], tested)
        table["peak_voxel"] = pd.Series(found["voxel"], tested).reindex(table.index, fill_value=-1)
        return table

    def _clump(self, chance: Floats, largest: Floats, tested: Integers) -> Integers:
        """Give the lead of each of the strongest variants, and -1 for the rest."""
        strong = tested[chance[tested] <= max(CLUMPED, 0.05 / len(tested))]
        strong = strong[np.lexsort((-largest[strong], chance[strong]))]  # the least p-values tie
        variants, lead = self.catalogue.variants.iloc[strong], np.full(len(chance), -1)
        if not len(strong):
            return lead
        chromosome, position = (
            pd.factorize(variants["chromosome"])[0],
            variants["position"].to_numpy(),
        )
        # No clump spans a gap wider than its reach, so such stretches are clumped apart.
        order = np.lexsort((position, chromosome))
        apart = (np.diff(chromosome[order]) != 0) | (np.diff(position[order]) > CLUMP_BASES)
        stretch = np.cumsum([0, *apart])[np.argsort(order)]
        first = np.cumsum(np.bincount(stretch)) - np.bincount(stretch)
        task_of = (first // self.batch)[stretch]
        members = [np.flatnonzero(task_of == each) for each in np.unique(task_of)]
        parts = [
            (number, self.catalogue.places[strong[at]], chromosome[at], position[at])
            for number, at in enumerate(members)
        ]
        self._run("Clumping", parts, self.tasks.clump)
        for number, at in enumerate(members):
            lead[strong[at]] = strong[at][self.draft.load(f"clumps/{number}")["lead"]]
        return lead

    def _fit_peaks(self, voxels: Integers, strips: list[slice]) -> Floats:
        order = np.argsort(voxels, kind="stable")
        ends = np.searchsorted(voxels[order], [(each.start, each.stop) for each in strips])
        members = [
            (strip, some)
            for strip, (start, stop) in zip(strips, ends, strict=True)
            for some in _split(np.sort(order[start:stop]), self.batch)
        ]
        places = self.catalogue.places
        parts = [(n, strip, places[at], voxels[at]) for n, (strip, at) in enumerate(members)]
        self._run("Fitting peaks", parts, self.tasks.fit_peaks)
        effects = np.full((3, len(voxels)), np.nan)
        for number, (_, at) in enumerate(members):
            effects[:, at] = self.draft.load(f"effects/{number}")["effects"]
        return effects


def _split(items: Any, size: int) -> list[Any]:
    return [items[start : start + size] for start in range(0, len(items), size)]
