"""An edge's context in a subnetwork: both of its regions have other edges that stand out.

A sum over a region's edges would drown a few true ones in the noise that they all share. So each
other edge j of the region is taken given this edge e, as any context is,

    partial = (t[j] - r[e, j] t[e]) / sqrt(1 - r[e, j]²)

and only what lies well beyond the region's mean is summed. The context is the weaker of the two
regions' sums if they agree in direction, and else nothing.
"""

import numpy as np
from scipy import sparse

from bnsp_dask.arrays import Floats
from bnsp_dask.voxelwise.neighbours import unit_rows

_STANDS_OUT = 1.5  # sds, for one column
_NORMAL_MEDIAN = 0.6745  # of a standard normal's size
_OF_WEAKER = 1.5  # brings the weaker of two sums to about their scale


def subnetwork_context(regions: sparse.csr_array, t: Floats, probes: Floats) -> Floats:
    """Give each edge's context on (edge, column), from its evidence on the same.

    `regions` has a row for each, with its edges. `probes` are maps of the noise, on (edge, probe).
    """
    probes, t = unit_rows(probes), t.astype(np.float32)
    edges_of = np.split(regions.indices, regions.indptr[1:-1])
    sums = np.vstack([_standing_out(t[edges], probes[edges]) for edges in edges_of])
    sums /= max(float(np.median(np.abs(sums))) / _NORMAL_MEDIAN, 1)
    ends = sums[np.argsort(regions.indices, kind="stable")].reshape(len(t), 2, -1)
    weaker = ends[np.arange(len(t)), np.linalg.norm(ends, axis=2).argmin(axis=1)]
    return _OF_WEAKER * weaker * (np.prod(ends, axis=1).sum(axis=1, keepdims=True) > 0)


def _standing_out(t: Floats, probes: Floats) -> Floats:
    """Sum, for each of a region's edges, how far the others lie beyond the threshold."""
    if len(t) < 2:
        return np.zeros_like(t)
    correlations, others = probes @ probes.T, ~np.eye(len(t), dtype=bool)
    scale = others / np.sqrt(np.maximum(1 - correlations**2, 1e-3))
    partial = (t.T[:, None] - correlations * t.T[..., None]) * scale  # (column, edge, other)
    partial = (partial - partial.sum(axis=2, keepdims=True) / (len(t) - 1)) * others
    lengths = np.maximum(np.linalg.norm(partial, axis=0), 1e-20)
    beyond = np.maximum(1 - (_STANDS_OUT + t.shape[1] ** 0.5 - 1) / lengths, 0)
    return (partial * beyond).sum(axis=2).T
