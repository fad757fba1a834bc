"""The tasks of a network fit. Draws gather in the work group until the chains are long enough."""

from dataclasses import dataclass

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.network.chain import Draws, run_segment
from bnsp_dask.network.kernels.state import Data, Prior, State
from bnsp_dask.network.likelihoods import Likelihood
from bnsp_dask.network.model import Model, Units, make_model, trusted_range
from bnsp_dask.network.positions import aligned_positions
from bnsp_dask.network.schedule import SEGMENT_DRAWS, make_schedule
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.network.summaries import summarise_edges
from bnsp_dask.network.trait import load_sample
from bnsp_dask.network.variables import POSTERIOR
from bnsp_dask.numerics.diagnostics import diagnose
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.opening import WORK, Published
from bnsp_dask.storage.variables import chunk_slice, variable

_EFFECTS = f"{POSTERIOR}/edge_effect"
_ALL_EFFECTS = f"{WORK}/edge_effect"


@dataclass(frozen=True)
class NetworkTasks:
    """A network fit's tasks, a method for each stage. `done` counts each chain's segments."""

    cohort: Published
    draft: Draft
    settings: NetworkSettings
    likelihood: Likelihood

    def prepare(self, number: int) -> None:
        sample = load_sample(self.draft, self.cohort, self.likelihood)
        model = make_model(sample, self.settings)
        floor, ceiling = np.where(model.units.fitted_edges, trusted_range(sample.weights), np.nan)
        self.draft.put({"weight_floor": floor, "weight_ceiling": ceiling})
        for name, part in model._asdict().items():
            self.draft.save(name, part._asdict())
        last = make_schedule(self.settings).segments[-1]
        sizes = {
            "chain": self.settings.chains,
            "draw": (last.slot or 0) + len(last.sweeps),
            "edge": len(model.units.fitted_edges),
        }
        entry = variable(self.draft.kind, _EFFECTS)
        chunks = {**entry.chunks, "draw": SEGMENT_DRAWS}
        self.draft.create_array(
            entry._replace(path=_ALL_EFFECTS, chunks=chunks, shards={"edge": 16}), sizes
        )

    def sample(self, task: int) -> None:
        number, chain = divmod(task, self.settings.chains)
        load = self.draft.load
        model = Model(Data(**load("data")), Prior(**load("prior")), Units(**load("units")))
        earlier = State(**load(f"checkpoints/{chain}-{number - 1}")) if number else None
        state, draws = run_segment(model, self.settings, chain, number, earlier)
        if (slot := make_schedule(self.settings).segments[number].slot) is not None:
            effects = draws.pop("edge_effect")
            self.draft.write(_ALL_EFFECTS, np.s_[chain, slot : slot + len(effects)], effects)
            self.draft.save(f"draws/{chain}-{number}", draws)
        self.draft.save(f"checkpoints/{chain}-{number}", state._asdict())

    def check(self, done: int, block: int) -> None:
        self.draft.save(f"checks/{done}-{block}", diagnose(self._effects(done, block)))

    def summarise(self, done: int, task: int) -> None:
        """Summarise the regions in task 0, and a block of edges in each of the others."""
        if task == 0:
            draws = self.other_draws(done, "positions", "lambdas")
            pooled = (values.reshape(-1, *values.shape[2:]) for values in draws.values())
            self.draft.save("positions", aligned_positions(*pooled))
            return
        effects = self._effects(done, task - 1)
        self.draft.write(_EFFECTS, np.s_[:, :, chunk_slice("edge", task - 1)], effects)
        self.draft.save(f"summaries/{task - 1}", summarise_edges(effects))

    def other_draws(self, done: int, *names: str) -> Draws:
        """Read the draws of what is not on edges, and so is small."""
        schedule = make_schedule(self.settings)
        numbers = [n for n in range(done) if schedule.segments[n].slot is not None]
        parts = [
            [self.draft.load(f"draws/{chain}-{number}", names) for number in numbers]
            for chain in range(self.settings.chains)
        ]
        return schedule.window(done).gather(parts)

    def _effects(self, done: int, block: int) -> Floats:
        slots = make_schedule(self.settings).window(done).slots
        span = np.s_[:, slots[0] : slots[-1] + 1, chunk_slice("edge", block)]
        return self.draft.read(_ALL_EFFECTS, span)[:, slots - slots[0]]
