"""A simulated cohort on real anatomy, written as a user's files would be."""

from pathlib import Path
from typing import NamedTuple

import nibabel as nib
import numpy as np
import pandas as pd
from nilearn.datasets import load_mni152_wm_template

from bnsp_dask.io.nodes import read_nodes
from bnsp_dask.io.writing import as_tsv
from bnsp_dask.numerics.jit import Floats
from bnsp_dask.voxelwise.simulation import smooth_noise

SUBJECTS = 120
# These regions' connections with each other raise the memory score.
MEMORY_REGIONS = [
    f"ctx-{side}-{region}"
    for side in ("lh", "rh")
    for region in ("entorhinal", "parahippocampal", "precuneus")
]
EDGE_EFFECT = 20.0  # points of memory per unit of weight
BALL_RADIUS = 14  # mm


class Ball(NamedTuple):
    centre: tuple[int, int, int]  # mm
    effect: float  # fractional anisotropy per unit of the term


BALLS = {
    "cocaine": Ball((-22, 26, 14), -0.04),
    "age": Ball((0, -36, 18), -0.002),
    "snp03": Ball((26, -18, 32), 0.03),
}


def within_ball(millimetres: Floats, ball: Ball) -> Floats:
    return np.linalg.norm(millimetres - ball.centre, axis=-1) <= BALL_RADIUS


def write_demo_cohort(folder: Path, rng: np.random.Generator) -> None:
    table = pd.DataFrame(
        {
            "participant_id": [f"sub-{n + 1:03}" for n in range(SUBJECTS)],
            "cocaine": rng.integers(0, 2, SUBJECTS),
            "age": rng.integers(20, 60, SUBJECTS),
            "sex": rng.choice(["F", "M"], SUBJECTS),
            "site": rng.choice(["north", "south", "west"], SUBJECTS),
            **{f"snp{n + 1:02}": rng.binomial(2, 0.3, SUBJECTS) for n in range(9)},
        }
    )
    folder.mkdir(parents=True, exist_ok=True)
    _write_images(folder, table, rng)
    from_edges = _write_connectomes(folder, table, rng)
    table["memory"] = (100 + from_edges - 0.2 * table["age"] + rng.normal(0, 2, SUBJECTS)).round(1)
    (folder / "participants.tsv").write_bytes(as_tsv(table))


def _write_images(folder: Path, table: pd.DataFrame, rng: np.random.Generator) -> None:
    template = load_mni152_wm_template(resolution=3)
    white = template.get_fdata()
    mask = white > 0.5
    nib.save(nib.Nifti1Image(mask.astype(np.uint8), template.affine), folder / "mask.nii.gz")
    millimetres = nib.affines.apply_affine(template.affine, np.argwhere(mask))
    for subject in table.to_dict("records"):
        values = 0.3 + 0.3 * white[mask] + 0.03 * smooth_noise(rng, mask, 1)[0]
        values += 0.02 * (subject["site"] == "south")
        for term, ball in BALLS.items():
            values += ball.effect * subject[term] * within_ball(millimetres, ball)
        dense = np.zeros(mask.shape, np.float32)
        dense[mask] = values
        path = folder / f"{subject['participant_id']}_fa.nii.gz"
        nib.save(nib.Nifti1Image(dense, template.affine), path)


def _write_connectomes(folder: Path, table: pd.DataFrame, rng: np.random.Generator) -> Floats:
    """Returns what each subject's connections add to the memory score."""
    nodes = read_nodes("desikan68")
    centres = nodes[["x", "y", "z"]].to_numpy()
    typical = np.exp(-np.linalg.norm(centres[:, None] - centres, axis=-1) / 60)
    planted = nodes.index.isin(MEMORY_REGIONS)
    gains = []
    for subject in table["participant_id"]:
        departure = np.triu(rng.normal(0, 0.1, typical.shape), 1)
        gains.append(EDGE_EFFECT * departure[np.ix_(planted, planted)].sum())
        matrix = pd.DataFrame(typical + departure + departure.T, nodes.index, nodes.index)
        matrix.to_csv(folder / f"{subject}_connectome.csv", float_format="%.4f")
    return np.array(gains)
