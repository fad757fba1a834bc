"""Simulated cohorts for timing whole commands, as files."""

import nibabel as nib
import numpy as np
import pandas as pd
from bed_reader import to_bed
from scipy import spatial, stats

from benchmarks.real_data import folder_of
from bnsp_dask.datasets.images import genotypes, smooth_noise
from bnsp_dask.datasets.networks import low_rank_truth, simulate_subjects
from tests.surfaces import cifti, write_mesh


def write_images(folder, rng, subjects=58, voxels=120_000, terms=24, gaps=0.0, related=False):
    """Three variants each have an effect of 0.45 sd in a ball. A share `gaps` of the voxels each
    lack up to five subjects of their own, which is the slowest case. If `related`, a person has two
    scans on average, and a family two people, with shares of variance that vary by voxel."""
    folder.mkdir()
    shape = -(-voxels // 2000), 50, 40
    mask = np.arange(np.prod(shape)).reshape(shape) < voxels
    person = family = np.arange(subjects)
    if related:
        person = np.cumsum(rng.random(subjects) < 0.5)
        family = np.cumsum(rng.random(subjects) < 0.5)[person]
    variants, index = genotypes(rng, person[-1] + 1, terms)[person], np.argwhere(mask)
    balls = [np.linalg.norm(index - at, axis=1) < 8 for at in rng.choice(index, 3)]
    effects = 0.45 * (variants[:, :3] - variants[:, :3].mean(0)) / variants[:, :3].std(0)
    gapped = np.flatnonzero(rng.random(voxels) < gaps)
    absent = rng.integers(subjects, size=(5, len(gapped)))
    absent[1:][rng.random(absent[1:].shape) < 0.5] = -1
    shared = {}
    ids = [f"sub-{who:04}_ses-{n}" if related else f"sub-{n:04}" for n, who in enumerate(person)]
    for subject in range(subjects):
        values = 10 + smooth_noise(rng, mask, 1)[0] + effects[subject] @ balls
        for level, unit in enumerate((family, person) if related else ()):
            if subject == 0 or unit[subject] != unit[subject - 1]:
                shared[level] = smooth_noise(rng, mask, 1)[0] * (0.3 + index[:, 1 + level] / 30)
            values += shared[level]
        values[gapped[(absent == subject).any(axis=0)]] = np.nan
        volume = np.zeros(shape, "f4")
        volume[mask] = values
        image = nib.Nifti1Image(volume, np.diag([2.0, 2, 2, 1]))
        image.to_filename(folder / f"{ids[subject]}.nii")
    columns = {f"snp{n}": each for n, each in enumerate(variants.T)}
    _write_participants(folder, columns | {"family_id": family}, ids)
    return "images", folder / "*.nii", "--participants", folder / "participants.tsv"


def write_grayordinates(folder, rng, subjects=58):
    """The same on the HCP's 91,282 grayordinates. Each mesh is a sphere of 32,492 vertices."""
    folder.mkdir()
    axis = nib.load(folder_of("formats") / "cifti" / "example.dscalar.nii").header.get_axis(1)
    height, turn = np.linspace(-1, 1, 32492), np.pi * (1 + 5**0.5) * np.arange(32492)
    points = 90 * np.column_stack([height, *np.sqrt(1 - height**2) * [np.cos(turn), np.sin(turn)]])
    triangles = spatial.ConvexHull(points).simplices
    meshes = [write_mesh(folder / f"{s}h.surf.gii", points.astype("f4"), triangles) for s in "lr"]
    places = points[axis.vertex] + 999 * np.char.endswith(axis.name, "RIGHT")[:, None]
    places[axis.volume_mask] = 2 * axis.voxel[axis.volume_mask] - 999
    tree, variants = spatial.KDTree(places), genotypes(rng, subjects, 24)
    values = rng.normal(size=(len(axis), subjects))[tree.query(places, 12)[1]].sum(axis=1) / 12**0.5
    for variant, centre in zip(variants.T[:3], rng.choice(places, 3), strict=True):
        values[tree.query(centre, 2100)[1]] += 0.45 * stats.zscore(variant)
    ids = _write_participants(folder, {f"snp{n}": each for n, each in enumerate(variants.T)})
    for who, each in zip(ids, values.T, strict=True):
        cifti(10 + each, axis).to_filename(folder / f"{who}.dscalar.nii")
    table, mesh = folder / "participants.tsv", ",".join(map(str, meshes))
    return "surfaces", folder / "*.dscalar.nii", "--participants", table, "--mesh", mesh


def write_connectomes(folder, rng, subjects, nodes, explained=None):
    """Simulation 1 with rank 3, and three regions in ten active. The noise has an sd of 1, or
    leaves the edges this share of the variance."""
    folder.mkdir()
    truth = low_rank_truth(rng, nodes, 3, 0.7)
    noise_sd = np.linalg.norm(truth.effects) * (1 / explained - 1) ** 0.5 if explained else 1
    sample = simulate_subjects(rng, truth, subjects, noise_sd)
    matrices = np.zeros((subjects, nodes, nodes))
    matrices[:, *np.triu_indices(nodes, 1)] = sample.weights
    ids = _write_participants(folder, {"y": sample.response})
    np.savez(folder / "stack.npz", matrices=matrices + matrices.mT, subject_ids=ids)
    return (
        "connectomes",
        folder / "stack.npz",
        "--participants",
        folder / "participants.tsv",
    ), truth


def write_bed(path, ids, counts):
    """Write counts on (person, variant), with variants 1 kb apart on one chromosome."""
    numbers = np.arange(counts.shape[1])
    properties = {
        "iid": list(ids),
        "sid": [f"rs{n}" for n in numbers],
        "bp_position": 1000 * numbers,
    }
    to_bed(path, counts, properties | {"chromosome": ["1"] * len(numbers)}, num_threads=1)
    return path


def _write_participants(folder, columns, ids=None):
    table = pd.DataFrame(columns)
    table.index = pd.Index(ids or [f"sub-{n:04}" for n in table.index], name="participant_id")
    table.to_csv(folder / "participants.tsv", sep="\t")
    return list(table.index)
