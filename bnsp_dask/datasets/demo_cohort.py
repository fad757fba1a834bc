"""A simulated cohort on real anatomy, written as a user's files would be."""

from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from bed_reader import to_bed

from bnsp_dask.arrays import Floats
from bnsp_dask.datasets.images import mask_millimetres, simulate_image, white_matter
from bnsp_dask.datasets.truth import within_ball
from bnsp_dask.io.nodes import read_nodes
from bnsp_dask.io.writing import as_tsv

SUBJECTS = 120
# These regions' connections with each other raise the memory score.
MEMORY_REGIONS = [
    f"ctx-{side}-{region}"
    for side in ("lh", "rh")
    for region in ("entorhinal", "parahippocampal", "precuneus")
]
EDGE_EFFECT = 20.0  # points of memory per unit of weight
# Centres and radii in mm, and effects in fractional anisotropy per unit of the term.
BALLS: dict[str, dict[str, Any]] = {
    "cocaine": {"centre": (-22, 26, 14), "radius": 14, "effect": -0.04},
    "age": {"centre": (0, -36, 18), "radius": 14, "effect": -0.002},
    "snp03": {"centre": (26, -18, 32), "radius": 14, "effect": 0.03},
}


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
    _write_genotypes(folder / "genotypes.bed", table, rng.spawn(1)[0])


def _write_genotypes(path: Path, table: pd.DataFrame, rng: np.random.Generator) -> None:
    """Write 100 variants on each chromosome. One, sim0750, is the table's snp03 again."""
    numbers = np.arange(2200)
    counts = rng.binomial(2, rng.uniform(0.05, 0.5, len(numbers)), (len(table), len(numbers)))
    counts[:, 750] = table["snp03"]
    properties = {
        "iid": table["participant_id"].tolist(),
        "sid": [f"sim{number:04}" for number in numbers],
        "chromosome": (1 + numbers // 100).astype(str),
        "bp_position": (1 + numbers % 100) * 1_000_000,
        "allele_1": ["A"] * len(numbers),
        "allele_2": ["G"] * len(numbers),
    }
    to_bed(path, counts.astype(np.int8), properties, num_threads=1)


def _write_images(folder: Path, table: pd.DataFrame, rng: np.random.Generator) -> None:
    mask, typical = white_matter(3)
    nib.save(mask, folder / "mask.nii.gz")
    balls = {term: within_ball(mask_millimetres(mask), ball) for term, ball in BALLS.items()}
    for subject in table.to_dict("records"):
        means = typical + 0.02 * (subject["site"] == "south")
        means += sum(
            BALLS[term]["effect"] * subject[term] * inside for term, inside in balls.items()
        )
        path = folder / f"{subject['participant_id']}_fa.nii.gz"
        nib.save(simulate_image(mask, means, rng), path)


def _write_connectomes(folder: Path, table: pd.DataFrame, rng: np.random.Generator) -> Floats:
    """Write the matrices, and give what each subject's connections add to the memory score."""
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
