"""The tasks that each reduce a tile of the cohort to what the terms' whole maps need of it.

They alone read the cohort for those terms, once for all of them.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from bnsp_dask.arrays import Floats, Mask
from bnsp_dask.voxelwise.correlation_maps import Columns
from bnsp_dask.voxelwise.flipping import must_shuffle
from bnsp_dask.voxelwise.measuring import measure_term
from bnsp_dask.voxelwise.scores import score_term
from bnsp_dask.voxelwise.screening import Screened
from bnsp_dask.voxelwise.tasks import Tasks
from bnsp_dask.voxelwise.term_model import TermModel


class Place(NamedTuple):
    """Where a term is fitted."""

    regression: int
    term: int

    def __str__(self) -> str:
        return f"{self.regression}-{self.term}"


@dataclass(frozen=True)
class TileTasks:
    """`held` names the records that say which terms are held fixed: screened, or later kept."""

    shared: Tasks

    def lay_out_columns(self, regression: int) -> None:
        columns = Columns.of(self.shared.regressors(regression), self.shared.usable_voxels()[1])
        self.shared.draft.save(f"columns/{regression}", columns._asdict())

    def correlate(self, tile: slice) -> None:
        shared, (values, _) = self.shared, self.shared.usable_values(tile)
        for number in range(shared.regressions):
            columns = Columns(**shared.draft.load(f"columns/{number}"))
            found = columns.correlate(shared.regressors(number), values)
            shared.draft.save(f"correlations/{number}/{tile.start}", found._asdict())

    def score(self, held: str, places: list[Place], least_to_flip: float, tile: slice) -> None:
        for place, model, values in self._models(held, places, tile):
            scores = score_term(model, values, must_shuffle(model, least_to_flip))
            self.shared.draft.save(f"scores-{held}/{place}/{tile.start}", scores._asdict())

    def measure(self, places: list[Place], tile: slice) -> None:
        for place, model, values in self._models("kept", places, tile):
            measured = measure_term(model, values)
            self.shared.draft.save(f"measured/{place}/{tile.start}", measured._asdict())

    def tiles(self, usable: Mask) -> list[slice]:
        return [tile for tile in self.shared.cohort.tiles if usable[tile].any()]

    def saved(self, name: str, usable: Mask, record: Callable[..., Any]) -> Iterator[Any]:
        """Read what the tiles saved under a name, in their order."""
        return (record(**self.shared.draft.load(f"{name}/{x.start}")) for x in self.tiles(usable))

    def models(self, held: str, ratios: Floats) -> Callable[[Place], TermModel | None]:
        """Give a function that makes a term's model, if the held terms leave anything of it."""
        regressors_of = functools.lru_cache(1)(self.shared.regressors)

        def model(place: Place) -> TermModel | None:
            screened = Screened(**self.shared.draft.load(f"{held}/{place.regression}"))
            fixed = screened.held_for(place.term, regressors := regressors_of(place.regression))
            return TermModel.of(regressors, place.term, fixed, ratios)

        return model

    def _models(
        self, held: str, places: list[Place], tile: slice
    ) -> Iterator[tuple[Place, TermModel, Floats]]:
        values, ratios = self.shared.usable_values(tile)
        models = zip(places, map(self.models(held, ratios), places), strict=True)
        return ((place, model, values) for place, model in models if model)
