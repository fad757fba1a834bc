"""What a voxel's neighbours say about it, at several scales.

Their pooled evidence shares the voxel's own noise. Its *context* is what is left of that, given the
voxel's own:

    context = (pooled - slope * own) / sd

Under Gaussian noise this is independent of a null voxel's own evidence, whatever the neighbours
hold. So it can set the voxel's prior, and nothing bleeds past an effect's edge.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.spaces.space import Pooler
from bnsp_dask.voxelwise.kernels.maps import MAPS_AT_ONCE, pool, summarise

MOST_PROBES = 128
_NOTHING_LEFT = 1e-4  # of the pooled variance


class Neighbours(NamedTuple):
    """The pooling, and how noise behaves under it. The arrays are on (scale, voxel)."""

    poolers: Sequence[Pooler]
    slope: Floats
    inverse_pooled_sd: Floats
    inverse_context_sd: Floats

    @classmethod
    def measure(cls, poolers: Sequence[Pooler], probes: Floats) -> "Neighbours":
        """Measure the noise on maps of nothing else, on (voxel, probe), such as residuals."""
        lengths = np.maximum(np.sqrt(np.einsum("vp,vp->v", probes, probes)), 1e-20)[:, None]
        slope, variance = np.zeros((2, len(poolers), len(probes)), np.float32)
        for start in range(0, probes.shape[1], MAPS_AT_ONCE):
            some = _padded(np.divide(probes[:, start : start + MAPS_AT_ONCE], lengths, order="C"))
            for scale, pooled in enumerate(_pooled(poolers, some)):
                slope[scale] += np.einsum("vp,vp->v", pooled, some)
                variance[scale] += np.einsum("vp,vp->v", pooled, pooled)
        left = variance - slope**2
        left[left <= _NOTHING_LEFT * variance] = np.inf
        variance[variance == 0] = np.inf
        return cls(poolers, slope, variance**-0.5, left**-0.5)

    def contexts(self, own: Floats) -> Floats:
        """Give a map's contexts on (scale, voxel, column), from evidence on (voxel, column)."""
        pooled = np.empty((len(self.poolers), *own.shape), np.float32)
        for scale, each in enumerate(_pooled(self.poolers, _padded(own))):
            pooled[scale] = each[:, : own.shape[1]]
        contexts = (pooled - self.slope[..., None] * own) * self.inverse_context_sd[..., None]
        return contexts[[not pooler.is_noise for pooler in self.poolers]]

    def statistics(self, z: Floats, damping: Floats | None = None) -> Floats:
        """Measure the signal in maps on (voxel, map, column), giving (kind, view, map).

        The views are the map itself, and its pooled form and its context at each scale. Of pooled
        noise, the second is the map less that. The kinds are the largest square, for a small
        effect; the same with `damping`, so that a noisy place hides no other; and two power means
        of the squares, for broader effects.
        """
        own, (voxels, maps, columns) = _padded(z.swapaxes(1, 2)), z.shape
        zeros = np.zeros(voxels, np.float32)
        damping = zeros if damping is None else damping
        out = np.zeros((1 + 2 * len(self.poolers), 4, maps), np.float32)
        summarise(own, own, np.array([[zeros + 1, zeros]]), damping, columns, out[:1])
        for at, pooled in enumerate(_pooled(self.poolers, own)):
            of_pooled, of_context = self.inverse_pooled_sd[at], self.inverse_context_sd[at]
            weights = np.array([[zeros, of_pooled], [-self.slope[at] * of_context, of_context]])
            if self.poolers[at].is_noise:
                ratio = of_context / np.maximum(of_pooled, 1e-20)
                weights[1] = ratio, -self.slope[at] * of_pooled * of_context
            summarise(own, pooled, weights, damping, columns, out[1 + 2 * at : 3 + 2 * at])
        out[:, 2], out[:, 3] = (out[:, 2] / len(z)) ** (1 / 2), (out[:, 3] / len(z)) ** (1 / 4)
        return out.swapaxes(0, 1).astype(float)


class NoisePattern(NamedTuple):
    independent: float  # about how many independent voxels the map is worth
    shared: float  # the share of the variance that its strongest pattern has, beyond chance

    @classmethod
    def measure(cls, neighbours: Neighbours, probes: Floats) -> "NoisePattern":
        parts = map(unit_rows, np.array_split(probes, 1 + probes.size // 2**20))
        shares = np.linalg.eigvalsh(sum((x.T @ x).astype(float) for x in parts)) / len(probes)
        by_chance = 1 / max(int((shares > 1e-6).sum()), 1)
        independent = 1 / max(float(shares @ shares) - by_chance, 1 / len(probes))
        if neighbours.poolers and (pooled := neighbours.inverse_context_sd[-1] > 0).any():
            # Near correlations are measured better by how little of the noise pooling removes.
            white = np.random.default_rng(0).standard_normal((len(probes), 16), np.float32)
            if_white = Neighbours.measure(neighbours.poolers, white).inverse_pooled_sd[-1, pooled]
            blob = np.median(if_white / neighbours.inverse_pooled_sd[-1, pooled]) ** 2
            independent = len(probes) / max(float(blob) / 2, 1)
        return cls(independent, max(float(shares[-1]) - by_chance - 1 / len(probes), 0))


def unit_rows(probes: Floats) -> Floats:
    lengths = np.sqrt(np.einsum("vp,vp->v", probes, probes))
    return np.divide(probes, np.maximum(lengths, 1e-20)[:, None], order="C")


def _padded(maps: Floats) -> Floats:
    """Give each voxel one row, with zeros added to make up a width that the kernel takes."""
    rows = np.ascontiguousarray(maps, np.float32).reshape(len(maps), -1)
    lacking = -rows.shape[1] % MAPS_AT_ONCE
    return np.pad(rows, [(0, 0), (0, lacking)]) if lacking else rows


def _pooled(poolers: Sequence[Pooler], padded: Floats) -> Iterator[Floats]:
    pooled = padded
    for pooler in poolers:
        pooled = pooled if pooler.widens else padded
        for step in pooler.steps:
            starts, neighbours = (np.asarray(x, np.int32) for x in (step.indptr, step.indices))
            narrower, pooled = pooled, np.empty((step.shape[0], padded.shape[1]), np.float32)
            pool(starts, neighbours, step.data, narrower, pooled)
        yield pooled
