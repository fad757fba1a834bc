"""The tasks of a voxelwise fit that each take a term's whole map, in the order of their stages."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bnsp_dask.arrays import Floats, Mask
from bnsp_dask.spaces.space import Pooler
from bnsp_dask.storage.variables import chunk_slice
from bnsp_dask.voxelwise.evidence import least_to_stand_out
from bnsp_dask.voxelwise.familywise import enhanced_maps
from bnsp_dask.voxelwise.flipping import ScoreTest
from bnsp_dask.voxelwise.local_prior import Learned, LocalPrior, learn_term
from bnsp_dask.voxelwise.screening import Screened, screen_terms
from bnsp_dask.voxelwise.tasks import Tasks
from bnsp_dask.voxelwise.term_model import TermModel
from bnsp_dask.voxelwise.term_test import Effort, term_pvalue

_USUAL_LEVELS = (0.05, 0.1)  # a test is as exact for these, so that `fdr` does not alter its maps
_LEAST_TASKS = 8  # for familywise p-values


class Place(NamedTuple):
    """Where a term is fitted."""

    regression: int
    term: int


@dataclass(frozen=True)
class TermTasks:
    shared: Tasks
    places: list[Place]  # of the result's terms

    def screen(self, regression: int) -> None:
        shared = self.shared
        usable, ratios = shared.usable_voxels()
        screened = screen_terms(
            shared.regressors(regression),
            shared.values_at(usable),
            self._poolers(usable),
            ratios,
            shared.settings.fdr,
            first_held=regression > 0,
        )
        shared.draft.save(f"screened/{regression}", screened._asdict())

    def test(self, tested: list[Place], task: int) -> None:
        shared, place, pvalue = self.shared, tested[task], 1.0
        screened = Screened(**shared.draft.load(f"screened/{place.regression}"))
        usable, model = self._model(place, screened)
        if model:
            levels = np.array([shared.settings.fdr, *_USUAL_LEVELS]) / len(self.places)
            pvalue = term_pvalue(
                model,
                partial(shared.values_at, usable),
                self._poolers(usable),
                Effort(
                    shared.settings.permutations,
                    levels.min(),
                    levels.max() * len(tested),
                    least_to_stand_out(len(self.places)),
                ),
                shared.generator("permute", *place),
            )
        shared.draft.save(f"test/{task}", {"pvalue": pvalue})

    def learn(self, learned: list[Place], task: int) -> None:
        shared, place = self.shared, learned[task]
        usable, model = self._model(place, shared.screened(place.regression))
        whole, maps = Learned.nothing(), np.tile(LocalPrior.nothing(), (len(usable), 1)).T
        if model:
            blocks, g = shared.values_at(usable), shared.settings.g
            maps[:, usable], whole = learn_term(model, blocks, self._poolers(usable), g)
        shared.draft.save(name := f"prior/{place.regression}-{place.term}", whole._asdict())
        for block in range(shared.cohort.blocks):
            local = LocalPrior(*maps[:, chunk_slice("voxel", block)])
            shared.draft.save(f"{name}-{block}", local._asdict())

    @property
    def familywise_parts(self) -> int:
        """Into how many tasks each term's null maps are split."""
        return math.ceil(_LEAST_TASKS / len(self.places))

    def enhance(self, task: int) -> None:
        shared, (term, part) = self.shared, divmod(task, self.familywise_parts)
        place, settings = self.places[term], shared.settings
        count = len(range(part, settings.permutations, self.familywise_parts))
        usable, model = self._model(place, shared.screened(place.regression))
        observed = np.full(len(usable), np.nan)
        largest: Floats = np.zeros(count)
        if model:
            adjacency = sparse.eye_array(usable.sum(), format="csr")
            if settings.spatial is not False:
                adjacency = shared.space().adjacency(usable, settings.connectivity)
            # All terms get the same flips, so that the largest over terms is one draw.
            observed[usable], largest = enhanced_maps(
                ScoreTest(model, partial(shared.values_at, usable)),
                adjacency,
                count,
                shared.generator("familywise", part),
            )
        shared.draft.save(f"largest/{task}", {"largest": largest})
        if part == 0:
            shared.draft.save(f"enhanced/{term}", {"scores": observed})

    def _model(self, place: Place, screened: Screened) -> tuple[Mask, TermModel | None]:
        regressors = self.shared.regressors(place.regression)
        usable, ratios = self.shared.usable_voxels()
        held = screened.held_for(place.term, regressors)
        return usable, TermModel.of(regressors, place.term, held, ratios)

    def _poolers(self, among: Mask) -> list[Pooler]:
        settings = self.shared.settings
        if not settings.pools:
            return []
        return self.shared.space().poolers(among, settings.smoothing)
