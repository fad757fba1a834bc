"""The edges' weights as a regression takes them: which are fitted, their gaps, and their scales."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import polygamma

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.design.dependence import summing_matrix
from bnsp_dask.storage.variables import chunk_count, chunk_slice

MOST_MISSING = 0.2  # the share of an edge's subjects, or of a new subject's edges, to be imputed
LEAST_SUPPORT = 10  # people; in a small cohort, a quarter of them
_AT_ONCE = 128  # edges
NO_EDGE = f"No edge varies between subjects and has a value in {1 - MOST_MISSING:.0%} of them."


class Weights(NamedTuple):
    """What the training subjects say of each edge. All but the counts are NaN if it is unfitted."""

    mean: Floats
    sd: Floats
    # New weights are held within twice the range. An edge that is nearly always zero has a tiny
    # scale, and one ordinary count on it would swamp a prediction.
    floor: Floats
    ceiling: Floats
    missing: Integers  # subjects
    support: Integers  # people who differ from the median, and so from a value that most share
    supported: Mask  # whether those are enough for the edge to be a finding by itself

    @classmethod
    def of(cls, weights: Floats, person: Integers | None = None) -> Self:
        """Describe weights on (scan, edge), with NaN for missing. A `person` may have several."""
        person = np.arange(len(weights)) if person is None else person
        people = summing_matrix(person, np.ones(len(person), np.float32))
        starts = range(0, weights.shape[1], _AT_ONCE)
        parts = (_describe(weights[:, at : at + _AT_ONCE], people) for at in starts)
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def fitted(self) -> Mask:
        return np.isfinite(self.mean)

    @property
    def fitted_nodes(self) -> Mask:
        return fitted_graph(self.fitted)[0]

    def impute(self, weights: Floats) -> Floats:
        """Keep the fitted edges, and fill their gaps with the training subjects' means."""
        kept = weights if self.fitted.all() else weights[:, self.fitted]
        gaps = np.isnan(kept)
        return np.where(gaps, self.mean[self.fitted], kept) if gaps.any() else kept

    def of_new(self, weights: Floats) -> Floats:
        """Impute and cap new subjects' weights. The edges that are not fitted become NaN."""
        return np.clip(np.where(np.isnan(weights), self.mean, weights), self.floor, self.ceiling)


def edge_blocks(edges: int) -> list[slice]:
    return [chunk_slice("edge", number) for number in range(chunk_count("edge", edges))]


def _describe(weights: Floats, people: sparse.csr_array) -> tuple[Floats | Integers | Mask, ...]:
    ordered, count = np.sort(weights, axis=0), (~np.isnan(weights)).sum(axis=0)
    edges = np.arange(len(count))
    low, median, high = ordered[0], ordered[(count - 1) // 2, edges], ordered[count - 1, edges]
    fitted = high - low > 1e-12 * np.maximum(np.abs(low), np.abs(high))
    fitted &= len(weights) - count <= MOST_MISSING * len(weights)
    mean, sd = np.full((2, len(count)), np.nan)
    mean[fitted] = np.nanmean(weights[:, fitted], axis=0)
    sd[fitted] = np.nanstd(weights[:, fitted], axis=0)
    margin = np.where(fitted, (high - low) / 2, np.nan)
    support = (people @ (np.abs(weights - median) > 0) > 0).sum(axis=0)
    supported = support >= min(LEAST_SUPPORT, people.shape[0] / 4)
    return mean, sd, low - margin, high + margin, len(weights) - count, support, supported


def edge_scales(
    weights: Floats, preset: str = "default", standardize: bool = True, noise: Floats | None = None
) -> Floats:
    """Choose what to divide each edge by. A subject with a high `noise` level counts for less."""
    return scales_from(edge_variances(weights, noise), len(weights), preset, standardize)


def edge_variances(weights: Floats, noise: Floats | None) -> Floats:
    inverse = np.ones(len(weights)) if noise is None else noise**-2.0
    parts = (weights[:, block] for block in edge_blocks(weights.shape[1]))
    squares = [inverse @ (part - inverse @ part / inverse.sum()) ** 2 for part in parts]
    return np.concatenate(squares) / (len(weights) - 1)


def scales_from(variances: Floats, scans: int, preset: str, standardize: bool) -> Floats:
    if preset == "paper":
        return np.sqrt(variances) if standardize else np.ones(len(variances))
    if not standardize:
        # The default prior is free of units, so the edges still need one scale in common.
        return np.full(len(variances), np.sqrt(variances.mean()))
    # Scaling by the sampling error of each sd would spoil a low-rank pattern of effects. So log
    # variances shrink together by the share of their variation that sampling explains.
    logs, sampling = np.log(variances), polygamma(1, (scans - 1) / 2)
    kept = 1 - sampling / max(logs.var(), sampling)
    return np.exp((logs.mean() + kept * (logs - logs.mean())) / 2)


def fitted_graph(fitted_edges: Mask) -> tuple[Mask, Integers, Integers, Integers]:
    """Find the nodes that have a fitted edge, and the edges' ends in those nodes' numbering."""
    nodes = round((1 + np.sqrt(1 + 8 * len(fitted_edges))) / 2)
    ends = np.array(np.triu_indices(nodes, 1))[:, fitted_edges]
    fitted_nodes = np.isin(np.arange(nodes), ends)
    node_a, node_b = np.ascontiguousarray((np.cumsum(fitted_nodes) - 1)[ends])
    edge_of = np.full((fitted_nodes.sum(),) * 2, -1)
    edge_of[node_a, node_b] = edge_of[node_b, node_a] = np.arange(len(node_a))
    return fitted_nodes, node_a, node_b, edge_of


def edges_of_nodes(fitted_edges: Mask) -> sparse.csr_array:
    """Make the matrix that sums each fitted node's fitted edges."""
    _, node_a, node_b, _ = fitted_graph(fitted_edges)
    places = np.concatenate([node_a, node_b]), np.tile(np.arange(len(node_a)), 2)
    return sparse.csr_array((np.ones(2 * len(node_a), np.float32), places))
