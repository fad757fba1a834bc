"""The stages of a voxelwise fit, and the small steps that the driver takes between them."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.execution.runner import Runner, Stage
from bnsp_dask.numerics.discoveries import benjamini_hochberg
from bnsp_dask.voxelwise.averaging import Averaging
from bnsp_dask.voxelwise.evidence import LEAST_TO_FLIP, least_to_stand_out
from bnsp_dask.voxelwise.planning import TaskBytes
from bnsp_dask.voxelwise.regressions import by_term
from bnsp_dask.voxelwise.screening import LENIENT, Screened
from bnsp_dask.voxelwise.selecting import select
from bnsp_dask.voxelwise.sums import Regressors
from bnsp_dask.voxelwise.tasks import Tasks
from bnsp_dask.voxelwise.term_tasks import TermTasks
from bnsp_dask.voxelwise.term_test import chance_of_mattering
from bnsp_dask.voxelwise.tile_tasks import Place, TileTasks
from bnsp_dask.voxelwise.variables import TERMS_TO_A_FILE

_FAILED = 0.3  # a p-value


class Stages:
    def __init__(
        self, runner: Runner, tasks: Tasks, regressions: list[Regressors], sizes: TaskBytes
    ) -> None:
        self.runner, self.tasks, self.regressions, self.sizes = runner, tasks, regressions, sizes
        self.draft, self.settings = tasks.draft, tasks.settings
        self.places = [Place(0, term) for term in range(len(regressions[0].widths))]
        self.places += [Place(number, 0) for number in range(1, len(regressions))]
        self.term_tasks, self.tile_tasks = TermTasks(tasks, self.places), TileTasks(tasks)
        self._tiles: list[slice] = []  # that have usable voxels

    def run(self, averagings: list[Averaging]) -> None:
        """Run all that follows the weighing of the scans."""
        tasks, sizes, blocks = self.tasks, self.sizes, range(len(self.tasks.cohort.blocks))
        if tasks.dependent:
            self._run("Preparing for dependent scans", [0], tasks.lay_out_shares, sizes.tile)
        summing = partial(tasks.sum_strip, averagings[0].least_subjects)
        self._run("Reading voxels", tasks.cohort.strips(), summing, sizes.tile)
        usable, ratios = tasks.usable_in(slice(0, tasks.cohort.voxels))
        self.draft.save("usable", {"usable": usable, "ratios": ratios})
        self._tiles, voxels = self.tile_tasks.tiles(usable), ratios.shape[1]
        screened = [Screened.nothing(len(each.widths)) for each in self.regressions]
        qvalues: Floats = np.zeros(len(self.places))
        if self.settings.tests_terms:
            screened, qvalues = self._test_terms()
        priors = self._learn(screened, qvalues, averagings, voxels)
        self._run(
            "Fitting voxels", blocks, partial(tasks.fit_block, averagings, voxels), sizes.block
        )
        if self.settings.familywise:
            self._enhance()
        files = range(math.ceil(len(self.places) / TERMS_TO_A_FILE))
        self._run("Selecting voxels", files, partial(select, tasks, self.places), sizes.selecting)
        if self.settings.compare:
            # The voxels' own priors have seen the held-out subjects, so each term's mean stands in.
            plain = [
                each._replace(inclusion=prior.clip(1e-9, 1 - 1e-9)) if each.is_learned else each
                for each, prior in zip(averagings, priors, strict=True)
            ]
            comparing = partial(tasks.compare_block, plain)
            self._run("Comparing models", blocks, comparing, sizes.tile + sizes.block)

    def _run(self, name: str, parts: Sequence[Any], task: Callable[[Any], None], size: int) -> None:
        if parts:
            self.runner.run(self.draft, Stage.over(name, parts, task, size))

    def _read_for(self, places: list[Place], name: str, task: Callable[[slice], None]) -> None:
        self._run(name, self._tiles if places else [], task, self.sizes.tile)

    def _test_terms(self) -> tuple[list[Screened], Floats]:
        """Find the terms that may matter, test them, and correct across all the terms."""
        draft, level = self.draft, self.settings.fdr
        each_regression, sizes, tiled = range(len(self.regressions)), self.sizes, self.tile_tasks
        self._run("Preparing to screen", each_regression, tiled.lay_out_columns, sizes.columns)
        self._read_for(self.places, "Correlating terms", tiled.correlate)
        self._run("Screening terms", each_regression, self.term_tasks.screen, sizes.screening)
        screened = [Screened(**draft.load(f"screened/{n}")) for n in each_regression]
        candidates = screened[0].candidates(self.regressions[0])
        numbers = [n for n, at in enumerate(self.places) if at.regression or at.term in candidates]
        tested = [self.places[number] for number in numbers]
        scoring = partial(tiled.score, "screened", tested, least_to_stand_out(len(self.places)))
        self._read_for(tested, "Scoring terms", scoring)
        testing = partial(self.term_tasks.test, tested)
        self._run("Testing terms", range(len(tested)), testing, sizes.term)
        pvalues = by_term([each.pvalues for each in screened])
        pvalues[numbers] = [draft.load(f"test/{task}")["pvalue"] for task in range(len(tested))]
        failed = [term for term in candidates if pvalues[term] > max(_FAILED, level)]
        screened[0] = screened[0].without(failed, self.regressions[0])
        qvalues = benjamini_hochberg(pvalues)
        untested = np.isin(range(len(qvalues)), numbers, invert=True)
        qvalues[untested] = qvalues[untested].clip(min=np.nextafter(max(LENIENT, level), 1))
        lead = screened[0].lead
        qvalues[: len(lead)] = qvalues[lead]
        draft.save("terms", {"qvalues": qvalues})
        names, alone = draft.read("term"), len(qvalues) - len(lead)
        linked = np.where(np.bincount(lead)[lead] > 1, names[lead], "")
        draft.put(
            {
                "term_qvalue": qvalues,
                "linked_set": np.append(linked, [""] * alone).astype(object),
                "set_probability": np.append(screened[0].set_probability, np.ones(alone)),
            }
        )
        return screened, qvalues

    def _learn(
        self, screened: list[Screened], qvalues: Floats, averagings: list[Averaging], voxels: int
    ) -> list[Floats]:
        """Learn the priors of the terms that may matter, and give every term's mean prior."""
        draft, learned, priors, sizes = self.draft, [], [], []
        chances = [np.ones(len(each.widths)) for each in self.regressions]
        for place, chance in zip(self.places, chance_of_mattering(qvalues), strict=True):
            chances[place.regression][place.term] = chance
        for number, each in enumerate(screened):
            terms = each.candidates(self.regressions[number])
            if number == 0:
                hopeless = [x for x in terms if qvalues[x] > max(LENIENT, self.settings.fdr)]
                terms = each.without(hopeless, self.regressions[0]).candidates(self.regressions[0])
            draft.save(f"kept/{number}", each._asdict())
            draft.save(
                f"chances/{number}", {"chances": chances[number], "learned": np.array(terms, int)}
            )
            learned += [Place(number, term) for term in terms]
        self._read_for(learned, "Measuring terms", partial(self.tile_tasks.measure, learned))
        self._run("Learning the prior", learned, self.term_tasks.learn, self.sizes.term)
        for number, (each, averaging) in enumerate(zip(screened, averagings, strict=True)):
            prior, size = np.full((2, len(each.lead)), [[1 / (1 + voxels)], [np.nan]])
            for term in (at.term for at in learned if at.regression == number):
                found = draft.load(f"prior/{number}-{term}")
                prior[term], size[term] = found["mean_probability"], found["g"]
            prior = prior[each.lead] * each.set_probability * chances[number]
            if not averaging.is_learned:
                prior[:] = 0.5 if isinstance(averaging.inclusion, str) else averaging.inclusion
            priors.append(prior)
            sizes.append(size[each.lead])
        draft.put({"prior_probability": by_term(priors)})
        if averagings[0].is_learned:
            draft.put({"learned_g": by_term(sizes)})
        return priors

    def _enhance(self) -> None:
        terms, parts = len(self.places), self.term_tasks.familywise_parts
        scoring = partial(self.tile_tasks.score, "kept", self.places, LEAST_TO_FLIP)
        self._read_for(self.places, "Scoring all terms", scoring)
        name = "Permuting for familywise p-values"
        self._run(name, range(terms * parts), self.term_tasks.enhance, self.sizes.term)
        found = [self.draft.load(f"largest/{task}")["largest"] for task in range(terms * parts)]
        within = np.concatenate(found).reshape(terms, -1)
        self.draft.save("largest", {"within": within, "across": within.max(axis=0)})
