"""How chains are cut into segments, when they are checked, and which draws count.

A segment keeps the same number of draws however long it is, so a long run stores little more than
a short one. Unless `draws` is set, the thinning doubles after every four segments.
"""

from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.network.settings import NetworkSettings

SEGMENT_DRAWS = 250
MOST_DRAWS = 2000  # kept of a chain
_WARMUP_SEGMENT = 500


class Segment(NamedTuple):
    sweeps: range  # steps by the thinning; the last sweep of each step is kept
    slot: int | None  # where its draws start among the chain's; None in warm-up


class Window(NamedTuple):
    """The draws that a result is made of."""

    slots: Integers
    sweeps: Integers

    def gather(self, chains: list[list[dict[str, Floats]]]) -> dict[str, Floats]:
        """Pick these draws from each chain's segments, on (chain, draw, ...)."""
        return {
            name: np.array(
                [np.concatenate([part[name] for part in parts])[self.slots] for parts in chains]
            )
            for name in chains[0][0]
        }


class Schedule(NamedTuple):
    segments: list[Segment]
    checks: list[int]  # numbers of segments
    set_length: bool

    def window(self, done: int) -> Window:
        """Choose evenly spaced draws from the first `done` segments.

        A chain that needed extending may have been slow to warm up too, so its first quarter goes.
        """
        kept = [each.sweeps for each in self.segments[:done] if each.slot is not None]
        sweeps = np.concatenate([np.array(each) + each.step - 1 for each in kept])
        chosen = (sweeps[-1] - sweeps) % kept[-1].step == 0
        if not self.set_length:
            chosen &= sweeps >= kept[-1].stop // 4
        return Window(np.flatnonzero(chosen), sweeps[chosen])

    def counting(self, done: int) -> list[int]:
        """Number the segments that have a draw in the window."""
        first = self.window(done).sweeps[0]
        return [n for n in range(done) if self.segments[n].sweeps.stop > first]


def make_schedule(settings: NetworkSettings) -> Schedule:
    warmup, draws = settings.warmup, settings.draws
    segments = [
        Segment(range(start, min(start + _WARMUP_SEGMENT, warmup)), None)
        for start in range(0, warmup, _WARMUP_SEGMENT)
    ]
    checks: list[int] = []
    start, slot = warmup, 0
    end = warmup + settings.most_draws
    while True:
        if draws:
            thin = -(-draws // MOST_DRAWS)
            count = min(SEGMENT_DRAWS, (end - start) // thin)
        else:  # only whole segments, so that a higher limit can carry on from them
            thin = settings.least_thinning * 2 ** (slot // (4 * SEGMENT_DRAWS))
            count = SEGMENT_DRAWS if slot == 0 or start + SEGMENT_DRAWS * thin <= end else 0
        if count == 0:
            return Schedule(segments, sorted({*checks, len(segments)}), draws is not None)
        segments.append(Segment(range(start, start + count * thin, thin), slot))
        start, slot = start + count * thin, slot + count
        if not draws and slot >= 4 * SEGMENT_DRAWS and slot % (2 * SEGMENT_DRAWS) == 0:
            checks.append(len(segments))
