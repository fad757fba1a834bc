"""The tasks of a voxelwise fit that each take a term's whole map, in the order of their stages."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from bnsp_dask.arrays import Floats, Mask
from bnsp_dask.spaces.space import Pooler
from bnsp_dask.voxelwise.correlation_maps import Columns, CorrelationMaps, Correlations
from bnsp_dask.voxelwise.evidence import least_to_stand_out
from bnsp_dask.voxelwise.familywise import enhanced_maps
from bnsp_dask.voxelwise.flipping import ScoreTest
from bnsp_dask.voxelwise.local_prior import Learned, LocalPrior, learn_term
from bnsp_dask.voxelwise.measuring import Measured
from bnsp_dask.voxelwise.scores import Scores
from bnsp_dask.voxelwise.screening import screen_terms
from bnsp_dask.voxelwise.tasks import Tasks
from bnsp_dask.voxelwise.term_model import joined
from bnsp_dask.voxelwise.term_test import Effort, term_pvalue
from bnsp_dask.voxelwise.tile_tasks import Place, TileTasks

_USUAL_LEVELS = (0.05, 0.1)  # a test is as exact for these, so that `fdr` does not alter its maps
_LEAST_TASKS = 8  # for familywise p-values


@dataclass(frozen=True)
class TermTasks:
    shared: Tasks
    places: list[Place]  # of the result's terms

    def screen(self, regression: int) -> None:
        shared, (usable, ratios) = self.shared, self.shared.usable_voxels()
        maps = CorrelationMaps.of(
            shared.regressors(regression),
            Columns(**shared.draft.load(f"columns/{regression}")),
            TileTasks(shared).saved(f"correlations/{regression}", usable, Correlations),
            ratios.shape[1],
        )
        screened = screen_terms(maps, self._poolers(usable), shared.settings.fdr, regression > 0)
        shared.draft.save(f"screened/{regression}", screened._asdict())

    def test(self, tested: list[Place], task: int) -> None:
        shared, place, pvalue = self.shared, tested[task], 1.0
        usable, test = self._test_of("screened", place)
        if test:
            levels = np.array([shared.settings.fdr, *_USUAL_LEVELS]) / len(self.places)
            effort = Effort(
                shared.settings.permutations,
                levels.min(),
                levels.max() * len(tested),
                least_to_stand_out(len(self.places)),
            )
            rng = shared.generator("permute", *place)
            pvalue = term_pvalue(test, self._poolers(usable), effort, rng)
        shared.draft.save(f"test/{task}", {"pvalue": pvalue})

    def learn(self, place: Place) -> None:
        shared, tiles = self.shared, TileTasks(self.shared)
        usable, ratios = shared.usable_voxels()
        whole, maps = Learned.nothing(), np.tile(LocalPrior.nothing(), (len(usable), 1)).T
        if tiles.models("kept", ratios)(place):
            parts = tiles.saved(f"measured/{place}", usable, Measured)
            measured = Measured(*joined(parts, ratios.shape[1]))
            maps[:, usable], whole = learn_term(measured, self._poolers(usable), shared.settings.g)
        shared.draft.save(f"prior/{place}", whole._asdict())
        for number, block in enumerate(shared.cohort.blocks):
            shared.draft.save(f"prior/{place}-{number}", LocalPrior(*maps[:, block])._asdict())

    @property
    def familywise_parts(self) -> int:
        """Into how many tasks each term's null maps are split."""
        return math.ceil(_LEAST_TASKS / len(self.places))

    def enhance(self, task: int) -> None:
        shared, (term, part) = self.shared, divmod(task, self.familywise_parts)
        place, settings = self.places[term], shared.settings
        count = len(range(part, settings.permutations, self.familywise_parts))
        usable, test = self._test_of("kept", place)
        observed = np.full(len(usable), np.nan)
        largest: Floats = np.zeros(count)
        if test:
            adjacency = sparse.eye_array(usable.sum(), format="csr")
            if settings.spatial is not False:
                adjacency = shared.space().adjacency(usable, settings.connectivity)
            # All terms get the same flips, so that the largest over terms is one draw.
            observed[usable], largest = enhanced_maps(
                test,
                adjacency,
                count,
                shared.generator("familywise", part),
            )
        shared.draft.save(f"largest/{task}", {"largest": largest})
        if part == 0:
            shared.draft.save(f"enhanced/{term}", {"scores": observed})

    def _test_of(self, held: str, place: Place) -> tuple[Mask, ScoreTest | None]:
        tiles, (usable, ratios) = TileTasks(self.shared), self.shared.usable_voxels()
        read_tiles = partial(tiles.saved, f"scores-{held}/{place}", usable, Scores)
        model = tiles.models(held, ratios)(place)
        return usable, ScoreTest(model, read_tiles) if model else None

    def _poolers(self, among: Mask) -> list[Pooler]:
        settings = self.shared.settings
        if not settings.pools:
            return []
        return self.shared.space().poolers(among, settings.smoothing)
