"""The tasks of a network fit. Draws gather in the work group until the chains are long enough."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.execution.seeds import generator
from bnsp_dask.network import records
from bnsp_dask.network.association import association_p
from bnsp_dask.network.leave_one_out import calibrate, leave_one_out
from bnsp_dask.network.likelihoods import Likelihood
from bnsp_dask.network.pattern import explain
from bnsp_dask.network.positions import aligned_positions
from bnsp_dask.network.regression import Regression, prepare
from bnsp_dask.network.rotation import Rotation
from bnsp_dask.network.samplers import make_model
from bnsp_dask.network.samplers.model import Draws
from bnsp_dask.network.schedule import SEGMENT_DRAWS, make_schedule
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.network.summaries import summarise
from bnsp_dask.network.trait import load_sample
from bnsp_dask.network.variables import LOG_LIKELIHOOD, POSTERIOR, PREDICTIVE
from bnsp_dask.numerics.diagnostics import diagnose
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.opening import WORK, Published
from bnsp_dask.storage.variables import chunk_slice, variable

PREPARING = "Preparing"


@dataclass(frozen=True)
class NetworkTasks:
    """A network fit's tasks, a method for each stage. `done` counts each chain's segments."""

    cohort: Published
    draft: Draft
    settings: NetworkSettings
    likelihood: Likelihood

    def prepare(self, number: int, rotations: dict[str, Rotation] | None = None) -> None:
        sample = load_sample(self.draft, self.cohort, self.likelihood)
        records.save_regression(self.draft, regression := prepare(sample, self.settings, rotations))
        self.set_up(regression)

    def set_up(self, regression: Regression | None) -> None:
        """Save what the chains need beside the regression, which is read unless it is given."""
        regression = regression or records.load_regression(self.draft, self.likelihood)
        sample = load_sample(self.draft, self.cohort, self.likelihood, slice(0, 0))
        secrets = self.cohort.attributes.get("data_fingerprint"), sample.response.tolist()
        records.save_disguise(self.draft, len(regression.subjects.response), *secrets)
        self.draft.save("groups", {"groups": make_model(regression, self.settings).groups})

    @property
    def groups(self) -> list[str]:
        """The groups of the result that hold draws of the edges' effects."""
        return self.draft.load("groups")["groups"].tolist()

    def lay_out_effects(self, edges: int) -> None:
        """Make room for the edges' effects in as many draws as the chains may keep."""
        last = make_schedule(self.settings).segments[-1]
        draws = (last.slot or 0) + len(last.sweeps)
        for group in self.groups:
            entry = variable(self.draft.kind, f"{group}/edge_effect")
            chunks = {**entry.chunks, "draw": SEGMENT_DRAWS}
            self.draft.create_array(
                entry._replace(path=f"{WORK}/{entry.path}", chunks=chunks, shards={"edge": 16}),
                {"chain": self.settings.chains, "draw": draws, "edge": edges},
            )

    def sample(self, task: int) -> None:
        (number, chain), draft = divmod(task, self.settings.chains), self.draft
        regression = records.load_regression(draft, self.likelihood)
        model, earlier = make_model(regression, self.settings), None
        if number:
            saved = records.load_disguised(draft, f"checkpoints/{chain}-{number - 1}")
            earlier = model.state_type(**saved)
        state, read = model.run_segment(chain, number, earlier)
        if read is not None:
            (draws, fits), rng = read, generator(self.settings.seed, "bootstrap", chain, number)
            log_likelihood, averages = leave_one_out(regression, draws, fits)
            draws |= explain(regression, draws, fits, draft.load("systems")["pairs"], rng)
            records.save_disguised(draft, f"averages/{chain}-{number}", averages)
            draft.save(
                f"wide-draws/{chain}-{number}",
                {
                    "log_likelihood": log_likelihood.astype(np.float32),
                    "pattern_rows": draws.pop("pattern_rows"),
                },
            )
            slot = make_schedule(self.settings).segments[number].slot or 0
            for group in model.groups:
                effects = draws.pop(name_in(group, "edge_effect"))
                place = np.s_[chain, slot : slot + len(effects)]
                draft.write(f"{WORK}/{group}/edge_effect", place, effects)
            draft.save(f"draws/{chain}-{number}", draws)
        records.save_disguised(draft, f"checkpoints/{chain}-{number}", state._asdict())

    def check(self, done: int, block: int) -> None:
        self.draft.save(f"checks/{done}-{block}", diagnose(self._effects(POSTERIOR, done, block)))

    def summarise_whole(self, done: int, task: int) -> None:
        """Test the association in task 0. In task 1, summarise the regions and the subjects."""
        draft = self.draft
        regression = records.load_regression(draft, self.likelihood)
        if task == 0:
            rng = generator(self.settings.seed, "association")
            draft.save("association", {"p": association_p(regression, rng)})
            return
        draws = self.other_draws(done, "positions", "lambdas")
        draft.put(aligned_positions(*map(np.concatenate, draws.values())))
        segments = [
            records.load_disguised(draft, f"averages/{chain}-{number}")
            for number in make_schedule(self.settings).counting(done)
            for chain in range(self.settings.chains)
        ]
        draft.save("calibration", calibrate(regression, segments)._asdict())
        wide = self.other_draws(done, "log_likelihood", "pattern_rows", folder="wide-draws")
        draft.put({f"{LOG_LIKELIHOOD}/response": wide.pop("log_likelihood")})
        draft.save("pattern", wide | self.other_draws(done, "prediction_sd"))

    def summarise_edges(self, done: int, block: int) -> None:
        draft, edges = self.draft, chunk_slice("edge", block)
        by_group = {group: self._effects(group, done, block) for group in self.groups}
        for group, draws in by_group.items():
            draft.write(f"{group}/edge_effect", np.s_[:, :, edges], draws)
        draft.save(f"effects/{block}", summarise(effects := by_group[POSTERIOR]))
        known, fitted = draft.load("pattern"), np.isfinite(effects[0, 0])
        patterns = np.full(effects.shape, np.nan, np.float32)
        patterns[..., fitted] = known["pattern_rows"] @ records.load_design(draft, block).T
        draft.save(f"patterns/{block}", summarise(patterns, known["prediction_sd"]))

    def other_draws(self, done: int, *names: str, folder: str = "draws") -> Draws:
        """Read the draws of what is not on edges, and so is small."""
        schedule = make_schedule(self.settings)
        numbers = [n for n in range(done) if schedule.segments[n].slot is not None]
        parts = [
            [self.draft.load(f"{folder}/{chain}-{number}", names) for number in numbers]
            for chain in range(self.settings.chains)
        ]
        return schedule.window(done).gather(parts)

    def _effects(self, group: str, done: int, block: int) -> Floats:
        slots = make_schedule(self.settings).window(done).slots
        span = np.s_[:, slots[0] : slots[-1] + 1, chunk_slice("edge", block)]
        return self.draft.read(f"{WORK}/{group}/edge_effect", span)[:, slots - slots[0]]


def name_in(group: str, name: str) -> str:
    """Give the key, among a model's draws, of a variable in one of the result's groups."""
    return f"{group}/{name}" if group == PREDICTIVE else name


def prepare_together(fits: Sequence[NetworkTasks]) -> None:
    """Do several traits' preparing in one task, with one decomposition where they can share it."""
    rotations: dict[str, Rotation] = {}
    for tasks in fits:
        if not tasks.draft.is_done(PREPARING, 0):
            with tasks.draft.doing(PREPARING, 0):
                tasks.prepare(0, rotations)
