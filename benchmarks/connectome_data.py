"""Connectomes for the network benchmarks: real cohorts as arrays, and simulated functional ones."""

import functools
from typing import NamedTuple

import numpy as np
import pandas as pd

import bnsp_dask as bnsp
from benchmarks.real_data import folder_of
from bnsp_dask.datasets.networks import Truth
from tests.cohorts import symmetric


class Connectomes(NamedTuple):
    weights: np.ndarray  # (subject, edge)
    table: pd.DataFrame
    nodes: pd.DataFrame | None = None

    def ingest(self, out):
        matrices = (symmetric(row[None])[0] for row in self.weights)
        by_id = dict(zip(self.table["participant_id"], matrices, strict=True))
        return bnsp.ingest_connectomes(by_id, self.table, out, nodes=self.nodes, overwrite=True)


def upper(matrices):
    return matrices[:, *np.triu_indices(matrices.shape[1], 1)].astype(float)


@functools.cache
def real(name):
    """Read hcp212, mice32, microbiome100, frontal48, pain119-tangent or pain119-correlation."""
    name, _, kind = name.partition("-")
    folder = folder_of(name)
    table = pd.read_csv(folder / "participants.tsv", sep="\t")
    if name == "pain119":
        return _of_time_series(folder, table, kind)
    if name == "frontal48":
        files = (folder / f"{who}_connectome.csv" for who in table["participant_id"])
        return Connectomes(upper(np.array([pd.read_csv(f, index_col=0) for f in files])), table)
    return Connectomes(upper(np.load(folder / "connectomes.npz")["matrices"]), table)


def _of_time_series(folder, table, kind):
    from nilearn.connectome import ConnectivityMeasure

    table = table[~table["participant_id"].isin(["sub-045", "sub-046"])]  # one scan, given twice
    series = []
    for who in table["participant_id"]:
        values = pd.read_csv(folder / f"{who}_timeseries.tsv.gz", sep="\t")
        series.append(((values - values.mean()) / values.std()).fillna(0).to_numpy())
    matrices = ConnectivityMeasure(kind=kind, standardize=False).fit_transform(series)
    nodes = pd.read_csv(folder / "nodes.tsv", sep="\t")
    return Connectomes(upper(matrices), table.assign(log_motion=np.log(table["motion"])), nodes)


def functional(rng, nodes, subjects, regions=10, explained=0.5, alike=True, volumes=200):
    """Simulate Fisher z correlations, and a trait of which some regions explain a share.

    Regions load on seven systems and a global signal, each subject by their own amounts. The
    effects have rank 2. The regions' positions are normal, as in Simulation 1, and so some have
    almost no part in the trait, unless they are made `alike` in length.
    """
    systems = np.arange(nodes)[:, None] % 7 == np.arange(7)
    loadings = np.column_stack([0.6 * systems + rng.normal(0, 0.1, systems.shape), [0.3] * nodes])
    weights = np.empty((subjects, nodes * (nodes - 1) // 2))
    for row in weights:
        own = loadings * rng.lognormal(0, 0.2, 8) + rng.normal(0, 0.1, loadings.shape)
        series = own @ rng.standard_normal((8, volumes)) + rng.standard_normal((nodes, volumes))
        row[:] = np.arctanh(upper(np.corrcoef(series)[None])[0])
    active, positions = rng.permutation(nodes) < regions, rng.normal(0.8, 1, (nodes, 2))
    if alike:
        positions /= np.linalg.norm(positions, axis=1, keepdims=True)
    effects = upper((np.outer(active, active) * (positions @ positions.T))[None])[0]
    effects *= np.sqrt(explained) / (weights @ effects).std()
    trait = weights @ effects + rng.normal(0, np.sqrt(1 - explained), subjects)
    ids = [f"sub-{n:05}" for n in range(subjects)]
    table = pd.DataFrame({"participant_id": ids, "y": trait, "case": trait > np.median(trait)})
    return Connectomes(weights, table), Truth(active, effects)
