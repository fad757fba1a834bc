"""Small cohorts for tests."""

import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from bnsp_dask.io.names import matching
from bnsp_dask.io.participants import id_keys
from bnsp_dask.io.roster import read_roster
from bnsp_dask.io.tables import TableReader
from bnsp_dask.spaces.volume import Volume
from bnsp_dask.storage.beginning import identify, start
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.metadata import with_checksum

REFERENCE = Path(__file__).parent / "reference"
AFFINE = np.array([[2.0, 0, 0, -10], [0, 2, 0, -20], [0, 0, 3, 5], [0, 0, 0, 1]])


# Every term is in the model, and nothing is shrunk.
FORCED = {"g": 1e6, "inclusion": 1 - 1e-15, "method": "exact"}


def reference(name, **options):
    return pd.read_csv(REFERENCE / f"{name}.tsv", sep="\t", **options)


def ids(count):
    return [f"sub-{n + 1:02}" for n in range(count)]


def participants(rng, count):
    return pd.DataFrame(
        {
            "participant_id": ids(count),
            "age": rng.normal(40, 10, count).round(1),
            "site": np.resize(["A", "B", "C"], count),
            **{f"snp{n}": rng.binomial(2, 0.4, count) for n in range(1, 4)},
        }
    )


def visits_and_families(rng, families, most_visits, points):
    """A table of scans, and noise of which families, people and scans have a third each.

    `dose` varies between families, `score` between people, and `years` between visits.
    """
    family_of = np.repeat(range(families), rng.integers(1, 4, families))
    person = np.repeat(range(len(family_of)), rng.integers(1, most_visits + 1, len(family_of)))
    family, visit = family_of[person], pd.Series(person).groupby(person).cumcount()
    table = pd.DataFrame(
        {
            "participant_id": [
                f"sub-{a:03}_ses-{b}" for a, b in zip(person, visit + 1, strict=True)
            ],
            "person": person,
            "family_id": family,
            "dose": rng.normal(size=families)[family],
            "score": rng.normal(size=len(family_of))[person],
            "years": visit + rng.normal(0, 0.3, len(person)),
        }
    )
    units = (family, person, np.arange(len(person)))
    return table, sum(rng.normal(size=(unit.max() + 1, points))[unit] for unit in units) / 3**0.5


def as_images(values, subjects, affine=AFFINE):
    return {
        subject: nib.Nifti1Image(np.asarray(volume, np.float32), affine)
        for subject, volume in zip(subjects, values, strict=True)
    }


def symmetric(weights):
    """Matrices from weights on (subject, edge)."""
    nodes = round((1 + np.sqrt(1 + 8 * weights.shape[1])) / 2)
    matrices = np.zeros((len(weights), nodes, nodes))
    matrices[:, *np.triu_indices(nodes, 1)] = weights
    return matrices + matrices.transpose(0, 2, 1)


def begin(location, kind, inputs, settings):
    identity = identify(kind, inputs, settings)
    start(location, identity)
    return Draft(location, kind, identity["fingerprint"])


def snapshot(folder):
    return {
        path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def volume_at(index, affine):
    """The space of the voxels at these places in a grid."""
    grid = {"shape": (index.max(axis=0) + 1).tolist(), "affine": affine.tolist(), "space_code": 2}
    return Volume(dict(zip("ijk", index.T, strict=True)), {"grid": grid})


def rewrite_attributes(store, **changes):
    """Make a store look as if it had been written with these root attributes."""
    root = json.loads((store / "zarr.json").read_text())
    root["attributes"] |= changes
    (store / "zarr.json").write_text(
        json.dumps(with_checksum(root) if "checksum" in root["attributes"] else root)
    )


def read_people(tables, categorical=(), missing=(), id_column=()):
    """The participants' tables, as an ingest reads them."""
    reader = TableReader(id_keys(id_column), text=matching(categorical), missing=missing)
    roster = read_roster(tables, reader)
    return roster.rows_for(list(roster.people)).table
