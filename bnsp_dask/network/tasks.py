"""The tasks of a network fit."""

from dataclasses import dataclass

import numpy as np

from bnsp_dask.execution.seeds import generator
from bnsp_dask.network.chain import advance, dispersed_start, posterior_draws
from bnsp_dask.network.convergence import diagnose_edges
from bnsp_dask.network.kernels.state import Data, Prior, State
from bnsp_dask.network.model import Model, Units, make_model
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.network.summaries import summarise_edges
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.opening import Published
from bnsp_dask.storage.variables import POSTERIOR, chunk_slice

SEGMENT = 500


@dataclass(frozen=True)
class Job:
    cohort: Published
    draft: Draft
    settings: NetworkSettings

    def segments(self) -> list[range]:
        """One chain's sweeps, in the pieces between its checkpoints."""
        warmup, end = self.settings.warmup, self.settings.warmup + self.settings.draws
        starts = [*range(0, warmup, SEGMENT), *range(warmup, end, SEGMENT)]
        return list(map(range, starts, [*starts[1:], end]))

    def prepare(self, number: int) -> None:
        subjects = self.draft.load("subjects")
        weights = self.cohort.read("weight", ...)[subjects["used"]]
        model = make_model(weights, subjects["response"], subjects["adjustment"], self.settings)
        for name, part in model._asdict().items():
            self.draft.save(name, part._asdict())

    def sample(self, number: int) -> None:
        segment, chain = divmod(number, self.settings.chains)
        load, warmup = self.draft.load, self.settings.warmup
        model = Model(Data(**load("data")), Prior(**load("prior")), Units(**load("units")))
        rng = generator(self.settings.seed, "chain", chain, segment)
        if segment == 0:
            state = dispersed_start(model, self.settings.rank, rng)
        else:
            state = State(**load(f"checkpoints/{chain}-{segment - 1}"))
        sweeps = self.segments()[segment]
        trace = advance(model, state, rng, sweeps, warmup)
        if sweeps.start >= warmup:
            draws = slice(sweeps.start - warmup, sweeps.stop - warmup)
            for name, values in posterior_draws(model, trace, rng).items():
                if values.size:
                    self.draft.write(f"{POSTERIOR}/{name}", (chain, draws), values)
        self.draft.save(f"checkpoints/{chain}-{segment}", state._asdict())

    def summarise(self, number: int) -> None:
        edges = chunk_slice("edge", number)
        effects = np.asarray(self.draft.array(f"{POSTERIOR}/edge_effect")[:, :, edges])
        self.draft.save(f"summaries/{number}", summarise_edges(effects) | diagnose_edges(effects))
