"""A user's folder of files, laid out as the pipeline templates expect, and runs of `bnsp` in it."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nibabel as nib
import numpy as np
import xarray as xr

from tests.cohorts import AFFINE, participants, symmetric

CHECKOUT = Path(__file__).parents[1]
BNSP = Path(sys.executable).with_name("bnsp")
PIPELINES = {
    "voxelwise": """
        out = "out"
        report = false
        [ingest.images]
        files = "images/*"
        participants = "participants.tsv"
        [voxelwise.result]
        terms = ["age", "snp*"]
        method = "informed"
    """,
    "network": """
        out = "out"
        report = false
        [ingest.connectomes]
        files = "connectomes/*"
        participants = "participants.tsv"
        [network.result]
        response = "memory"
    """,
}


def write_project(folder, subjects=40, shape=(4, 3, 3), kinds=("images", "connectomes")):
    """Age raises the first voxel, and the edges among the first three regions raise memory."""
    rng = np.random.default_rng(0)
    table, weights = participants(rng, subjects), rng.normal(size=(subjects, 15))
    table["memory"] = weights[:, [0, 1, 5]].sum(axis=1) + rng.normal(0, 0.5, subjects)
    values = rng.normal(100, 1, (subjects, *shape)).astype(np.float32)
    values[:, :2, :2, :2] += 0.3 * table["age"].to_numpy()[:, None, None, None]
    for kind in kinds:
        (folder / kind).mkdir(parents=True)
    for who, volume, matrix in zip(
        table["participant_id"], values, symmetric(weights), strict=True
    ):
        if "images" in kinds:
            nib.save(nib.Nifti1Image(volume, AFFINE), folder / "images" / f"{who}.nii.gz")
        if "connectomes" in kinds:
            np.savetxt(folder / "connectomes" / f"{who}.csv", matrix, delimiter=",")
    nib.save(nib.Nifti1Image(np.ones(shape, np.uint8), AFFINE), folder / "mask.nii.gz")
    table.to_csv(folder / "participants.tsv", sep="\t", index=False)
    for name, text in PIPELINES.items():
        (folder / f"{name}.toml").write_text(text)
    for template in (CHECKOUT / "pipelines").glob("*-cohort.toml"):
        shutil.copy(template, folder)
    return folder


def bnsp_process(*arguments, **options):
    command = [BNSP, *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def finish(process):
    try:
        printed = process.communicate(timeout=400)[0]
    finally:
        process.kill()
    assert "Traceback" not in printed, printed
    return process.returncode, printed


def wait_until(condition, seconds=200):
    for _ in range(seconds * 20):
        if condition():
            return
        time.sleep(0.05)
    raise TimeoutError


def latest(out, name="result"):
    return out / json.loads((out / "latest.json").read_text())[name]


def assert_identical(store, other):
    trees = (xr.open_datatree(str(each), engine="zarr") for each in (store, other))
    xr.testing.assert_identical(*trees)
