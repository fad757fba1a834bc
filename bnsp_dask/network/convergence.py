"""Sampling until the chains have converged (Vehtari et al. 2021)."""

import itertools
import logging
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.network.leave_one_out import Calibration, calibrate, leave_one_out
from bnsp_dask.network.samplers.model import Draws, Model
from bnsp_dask.network.schedule import make_schedule
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.numerics.diagnostics import diagnose

logger = logging.getLogger(__name__)

MOST_EDGES = 0.95
RHAT_FOR_MOST = 1.01
RHAT_FOR_ALL = 1.05
ESS_FOR_MOST = 400
# R-hat is undefined for an indicator that never moves, so chains' means are compared instead.
NODE_DISAGREEMENT = 0.1


class Verdict(NamedTuple):
    converged: bool
    convergence_faults: list[str]
    max_rhat: float
    min_ess: float


class Chains(ABC):
    """A fit's chains, wherever they run and keep their draws."""

    def __init__(self, settings: NetworkSettings) -> None:
        self.settings, self.schedule = settings, make_schedule(settings)
        self.segments = 0  # that each has run

    @abstractmethod
    def extend(self, segments: int) -> None:
        """Run every chain on from `self.segments` to this many."""

    @abstractmethod
    def draws(self, *names: str) -> Draws:
        """Give the draws that count, on (chain, draw, ...)."""

    @abstractmethod
    def diagnostics(self) -> dict[str, Floats]:
        """Give `rhat` and `ess` of the quantities that must converge."""

    def node_probabilities(self) -> Floats:
        """Give each chain's probability that each region is influential, on (chain, node)."""
        return self.draws("node_influential")["node_influential"].mean(axis=1)

    def rank_probabilities(self) -> Floats:
        ranks = self.draws("effective_rank")["effective_rank"].ravel()
        return np.bincount(ranks, minlength=self.settings.rank + 1) / len(ranks)


class ChainsInMemory(Chains):
    """The chains of a fit that is one task of many.

    `keep` turns a segment's draws into those worth keeping, of which `watched` must converge.
    """

    def __init__(
        self,
        model: Model,
        watched: str = "edge_effect",
        keep: Callable[[Draws], Draws] = dict,
    ) -> None:
        super().__init__(model.settings)
        self.model, self._watched, self._keep = model, watched, keep
        self._states: list[Any] = [None] * self.settings.chains
        self._kept: list[list[Draws]] = [[] for _ in self._states]
        self._averages: dict[int, list[Draws]] = defaultdict(list)  # by segment

    def extend(self, segments: int) -> None:
        for number, chain in itertools.product(
            range(self.segments, segments), range(self.settings.chains)
        ):
            self._states[chain], read = self.model.run_segment(chain, number, self._states[chain])
            if read is not None:
                self._kept[chain].append(self._keep(read[0]))
                if self.model.calibrates:
                    self._averages[number].append(leave_one_out(self.model.regression, *read)[1])
        self.segments = segments

    def draws(self, *names: str) -> Draws:
        names = names or tuple(self._kept[0][0])
        wanted = [[{name: part[name] for name in names} for part in parts] for parts in self._kept]
        return self.schedule.window(self.segments).gather(wanted)

    def diagnostics(self) -> dict[str, Floats]:
        return diagnose(self.draws(self._watched)[self._watched])

    def calibration(self) -> Calibration:
        numbers = self.schedule.counting(self.segments)
        segments = [each for number in numbers for each in self._averages[number]]
        return calibrate(self.model.regression, segments)


def sample_until_converged(
    chains: Chains, regions: bool = True, log_level: int = logging.DEBUG
) -> Verdict:
    """Extend the chains from check to check, until they converge or reach their limit.

    With `regions`, they must also agree on each region's probability.
    """
    for segments in chains.schedule.checks:
        chains.extend(segments)
        nodes = chains.node_probabilities() if regions else None
        verdict = judge(**chains.diagnostics(), by_chain=nodes)
        if verdict.converged:
            break
        logger.log(log_level, "Not converged: %s.", "; ".join(verdict.convergence_faults))
    return verdict


def judge(rhat: Floats, ess: Floats, by_chain: Floats | None = None) -> Verdict:
    """Say whether chains have converged. `by_chain` is the regions' probabilities in each."""
    fitted = np.isfinite(rhat)
    rhat, ess, disagreement = rhat[fitted], ess[fitted], 0.0
    if by_chain is not None:
        disagreement = np.abs(by_chain - by_chain.mean(axis=0)).max()
    faults = []
    if rhat.max() > RHAT_FOR_ALL:
        faults.append(f"the largest R-hat is above {RHAT_FOR_ALL}")
    if (share := np.mean(rhat <= RHAT_FOR_MOST)) < MOST_EDGES:
        faults.append(f"R-hat is above {RHAT_FOR_MOST} for {1 - share:.0%} of edges")
    if (share := np.mean(ess >= ESS_FOR_MOST)) < MOST_EDGES:
        faults.append(f"{1 - share:.0%} of edges have under {ESS_FOR_MOST} effective draws")
    if disagreement > NODE_DISAGREEMENT:
        faults.append(f"a chain is {disagreement:.2f} from the mean on a region's probability")
    return Verdict(not faults, faults, float(rhat.max()), float(ess.min()))
