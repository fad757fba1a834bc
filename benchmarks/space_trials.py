"""Data sets with known effects on meshes and on edges, in simulated and in real noise."""

import functools
from typing import NamedTuple

import nibabel as nib
import numpy as np
import pandas as pd
from nilearn.datasets import load_fsaverage
from scipy import sparse, spatial, stats
from scipy.sparse.csgraph import dijkstra

import bnsp_dask as bnsp
from benchmarks.connectome_data import functional, real
from benchmarks.map_trials import Trial, planted
from benchmarks.real_data import folder_of
from bnsp_dask.datasets.images import genotypes
from bnsp_dask.io.meshes import read_meshes
from tests.cohorts import symmetric

# Each of three real terms has an effect at this many points, of this many sds.
ON_MESHES = {
    "fsaverage5": (150, 0.45),
    "fsaverage5-sulcus": (40, 1.0),
    "fsaverage5-null": (0, 0),
    "thalami": (150, 0.45),
    "thalami-null": (0, 0),
    "thalamus138-planted": (300, 0.3),
    "thalamus138-null": (0, 0),
}
ON_EDGES = {
    "edges-clique": 0.3,
    "edges-sparse": 0.3,
    "edges-block": 0.3,
    "edges-hub": 0.3,
    "edges-mixed": 0.3,
    "edges-lone": 0.5,
    "edges-null": 0,
    "pain119-clique": 0.3,
    "pain119-sparse": 0.3,
    "pain119-null": 0,
    "hcp212-null": 0,
}


class Meshes(NamedTuple):
    option: object  # for the ingest
    kept: list  # each hemisphere's vertices outside the medial wall
    points: np.ndarray
    lengths: sparse.csr_array  # of the triangles' sides

    @property
    def adjacency(self):
        return self.lengths > 0

    def ingest(self, values, ids, table, out):
        whole = np.zeros((len(values), sum(map(len, self.kept))))
        whole[:, np.hstack(self.kept)] = values
        halves = (np.split(each, [len(self.kept[0])]) for each in whole)
        scans = [{"left": left, "right": right} for left, right in halves]
        return bnsp.ingest_surfaces(scans, table, out, subjects=ids, mesh=self.option)

    def across(self, patch):
        """Find the vertices within 5 mm of a patch through the air, but 15 mm along the mesh."""
        near = spatial.KDTree(self.points[patch]).query(self.points)[0] < 5
        return near & (dijkstra(self.lengths, indices=np.flatnonzero(patch), min_only=True) > 15)


@functools.cache
def meshes(name):
    if name == "fsaverage5":
        option, given = name, load_fsaverage()
        white, pial = (given[each].parts.values() for each in ("white_matter", "pial"))
        parts = [
            ((a.coordinates + b.coordinates) / 2, a.faces) for a, b in zip(white, pial, strict=True)
        ]
        kept = [~each.medial_wall for each in read_meshes(name, {"left": 10242, "right": 10242})]
    else:
        option = [folder_of("thalamus138") / f"hemi-{side}.surf.gii" for side in "LR"]
        parts = [nib.load(path).agg_data() for path in option]
        kept = [np.ones(len(points), bool) for points, _ in parts]
    blocks = []
    for (points, triangles), held in zip(parts, kept, strict=True):
        first, second = triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()
        lengths = np.linalg.norm(points[first] - points[second], axis=1)
        blocks.append(sparse.csr_array((lengths, (first, second)))[held][:, held])
    points = np.vstack([points[held] for (points, _), held in zip(parts, kept, strict=True)])
    return Meshes(option, kept, points, sparse.block_diag(blocks, format="csr"))


def variants(rng, subjects):
    return [each[:, None] for each in genotypes(rng, subjects, 24).T if np.ptp(each)]


def on_meshes(line, rng):
    """Simulated noise is averaged with its neighbours twice, over an sd of about a vertex."""
    space, (size, peak) = meshes(line.partition("-")[0]), ON_MESHES[line]
    if line.startswith("thalamus138"):
        stacks = sorted(folder_of("thalamus138").glob("*.mgz"))
        values = np.vstack([nib.load(path).get_fdata()[:, 0, 0] for path in stacks]).T
    else:
        mean = space.adjacency + sparse.eye_array(len(space.points))
        twice = mean @ mean
        values = (twice @ rng.normal(size=(len(space.points), 58))).T
        values /= np.sqrt(twice.power(2).sum(axis=1))
    effects = np.zeros((3 if size else 0, len(space.points)))
    for effect in effects:
        while not effect.any():
            distances = dijkstra(space.lengths, indices=rng.integers(len(effect)))
            patch = distances <= np.sort(distances)[size - 1]
            if not line.endswith("sulcus") or space.across(patch).sum() >= 10:
                effect[patch] = peak
    return _trial(values, effects, space, rng)


class Network(NamedTuple):
    nodes: pd.DataFrame

    @property
    def adjacency(self):
        ends = sum(sparse.eye_array(len(self.nodes)).tocsr()[x] for x in self.ends)
        return ends @ ends.T > 0

    @property
    def ends(self):
        return np.triu_indices(len(self.nodes), 1)

    def ingest(self, values, ids, table, out):
        return bnsp.ingest_connectomes(
            symmetric(values), table, out, subjects=ids, nodes=self.nodes
        )


def on_edges(line, rng):
    """A clique has 12 regions, a sparse network 40 edges among 20, and a block two systems.

    A mixed clique's edges have random signs. Five lone edges lie anywhere.
    """
    name, _, shape = line.partition("-")
    if name == "edges":
        values = functional(rng, 100, 100)[0].weights
        nodes = pd.DataFrame({"name": [f"r{n}" for n in range(100)], "system": np.arange(100) % 7})
    else:
        values, _, nodes = real("pain119-correlation" if name == "pain119" else name)
        nodes = pd.DataFrame({"name": [f"r{n}" for n in range(68)]}) if nodes is None else nodes
    space, effects = Network(nodes), np.zeros((3 if ON_EDGES[line] else 0, values.shape[1]))
    for effect in effects:
        chosen = rng.permutation(len(nodes)) < (20 if shape == "sparse" else 12)
        within = np.flatnonzero(np.all(chosen[np.array(space.ends)], axis=0))
        if shape == "sparse":
            within = rng.choice(within, 40, replace=False)
        if shape == "block":
            pairs = np.sort(nodes["system"].to_numpy()[np.array(space.ends)], axis=0)
            within = (np.sort(rng.choice(7, 2, replace=False)) == pairs.T).all(axis=1)
        if shape == "hub":
            within = np.any(np.array(space.ends) == rng.integers(len(nodes)), axis=0)
        if shape == "lone":
            within = rng.choice(len(effect), 5, replace=False)
        effect[within] = ON_EDGES[line]
    signs = rng.choice([-1, 1], effects.shape) if shape == "mixed" else 1
    trial = _trial(values, signs * effects, space, rng)
    return trial._replace(effects=np.abs(trial.effects))


def _trial(values, effects, space, rng):
    terms, effects = variants(rng, len(values)), effects * values.std(axis=0)
    values = values + planted(terms, effects, rng)
    return Trial(terms, ["common"] * len(terms), values[:, :0], values, effects, None, space=space)


LINES = dict.fromkeys(ON_MESHES, on_meshes) | dict.fromkeys(ON_EDGES, on_edges)


def cocaine(folder):
    """Count the thalami's vertices that differ in cocaine use, after age and sex, at 0.10."""
    data = folder_of("thalamus138")
    table = pd.read_csv(data / "participants.tsv", sep="\t")
    options = {"subjects": data / "subjects.txt", "mesh": meshes("thalami").option}
    cohort = bnsp.ingest_surfaces(data / "*.mgz", table, folder / "cohort", **options)
    table = table.set_index("participant_id").dropna(subset=["group", "age", "sex"])
    cohort = cohort.sel(subject=table.index.tolist())
    columns = np.column_stack(
        [table["group"] == "cocaine", table[["age", "sex"]], np.ones(len(table))]
    )
    slopes, squares, *_ = np.linalg.lstsq(columns.astype(float), cohort["value"].values)
    dof = len(table) - 4
    t = slopes[0] / np.sqrt(squares / dof * np.linalg.inv(columns.T @ columns)[0, 0])
    pvalues, rows = 2 * stats.t.sf(np.abs(t), dof), {}
    for name, held in (("both", t == t), ("left", cohort["structure"].values == "left")):
        options = {"adjust": "age,sex", "reference": "group=control"}
        maps = bnsp.fit_voxelwise(cohort.isel(voxel=held), "group", folder / name, **options)
        found, z = maps["significant"].values[0], maps["z_score"].values[0]
        plain = stats.false_discovery_control(pvalues[held]) <= 0.1
        rows[name] = {
            "scans": maps.attrs["subjects_used"],
            "term's q-value": maps["term_qvalue"].values[0],
            "thinner": (found & (z < 0)).sum(),
            "thicker": (found & (z > 0)).sum(),
            "least squares, thinner": (plain & (t[held] < 0)).sum(),
            "least squares, thicker": (plain & (t[held] > 0)).sum(),
            "found by both": (plain & found).sum(),
            "correlation of z and t": np.corrcoef(z, t[held])[0, 1],
        }
        print(maps.bnsp.clusters().iloc[:, 1:12].to_string())
    return pd.DataFrame(rows)
