"""Genotypes, joined to the participants table."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bnsp_dask.design.variants import oriented
from bnsp_dask.errors import BnspError, listing, refuse_if_any
from bnsp_dask.io.genotypes import Variant, expand_lists, read_genotypes
from bnsp_dask.io.ids import bare, person_of

logger = logging.getLogger(__name__)


def read_dosages(
    people: pd.Index, columns: Collection[str], path: Path, wanted: Sequence[str], coding: str
) -> tuple[pd.DataFrame, dict[str, dict[str, Any]], set[str]]:
    """Give the people's dosages, the variants' descriptions, and who has any.

    `columns` are the participants table's, whose names no variant may have.
    """
    samples, variants = read_genotypes(path, expand_lists(wanted, Path()))
    if taken := [variant.name for variant in variants if variant.name in columns]:
        raise BnspError(f"The participants table already has a column {listing(taken)}.")
    rows = rows_of(samples, people, path)
    matched = np.array(list(rows.values()))
    counts, described = {}, {}
    for each in variants:
        counts[each.name], described[each.name] = oriented(
            each.dosages[matched], _description(each, coding)
        )
    dosages = pd.DataFrame(counts, list(rows))
    return (
        dosages.reindex(people.map(bare)).set_axis(people),
        described,
        {subject for subject in people if bare(subject) in rows},
    )


def rows_of(samples: Sequence[str], people: pd.Index, path: Path) -> dict[str, int]:
    """Find the people's samples as `match_samples` does, and refuse a file that has none."""
    if not (rows := match_samples(samples, set(map(bare, people)), path)):
        raise BnspError(
            f"No subject of {path} (ids like {listing(samples[:2])}) is in the participants "
            f"table (ids like {listing(people[:2])})."
        )
    return rows


def with_variants(
    table: pd.DataFrame, attributes: Mapping[str, Any], path: Path, wanted: Sequence[str]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Give a cohort's table and attributes, with these variants in place of its own."""
    table, person = table.drop(columns=list(attributes["variants"])), table.index.map(person_of)
    dosages, variants, genotyped = read_dosages(person.unique(), table, path, wanted, "additive")
    lacking = table.index[~person.isin(genotyped)].tolist()
    table = table.join(dosages.loc[person].set_axis(table.index))
    return table, {**attributes, "variants": variants, "not_genotyped": lacking}


def _description(variant: Variant, coding: str) -> dict[str, Any]:
    description: dict[str, Any] = {
        "counted": variant.counted,
        "other": variant.other,
        "coding": coding,
    }
    if not variant.allele_named and _counts_major(variant):
        description["major"] = True
    return description


def _counts_major(variant: Variant) -> bool:
    """Say whether the counted allele is the commoner one among all the file's samples.

    In a tie the minor allele is the one that sorts first, whichever of the two the format counts.
    """
    called = variant.dosages[~np.isnan(variant.dosages)]
    if not called.size:
        return False
    frequency = round(called.mean() / 2, 12)  # a tie must not hang on the order of a sum
    if frequency == 0.5:
        return variant.other is not None and variant.other < variant.counted
    return bool(frequency > 0.5)


def match_samples(samples: Sequence[str], subjects: Collection[str], path: Path) -> dict[str, int]:
    """Map each subject who is in the genotypes file to their sample's row. Subjects have no sub-.

    A sample is the subject of the same name. Failing that it is read as FID_IID, which is how
    PLINK names samples in VCF and BGEN. Samples that are no subject's may repeat.
    """
    plain = {name for name in map(bare, samples) if name in subjects}
    rows, faults, compound = defaultdict(list), [], []
    for row, sample in enumerate(samples):
        if bare(sample) in plain:
            rows[bare(sample)].append(row)
            continue
        certain = _certain_iid(sample)
        readings = map(bare, _possible_iids(sample) if certain is None else [certain])
        fitting = [iid for iid in readings if iid in subjects]
        if plain.issuperset(fitting):
            continue
        if len(fitting) > 1:
            faults.append(f"As FID_IID, the sample {sample} could be {' or '.join(fitting)}.")
        elif plain and certain is None:
            faults.append(
                f"The sample {sample} may be {fitting[0]} with a family id, but others, such as "
                f"{min(plain)}, have none."
            )
        else:
            rows[fitting[0]].append(row)
            compound.append(f"{sample} is {fitting[0]}")
    faults += [
        f"{subject} has {len(found)} samples: {listing(samples[row] for row in found)}."
        for subject, found in rows.items()
        if len(found) > 1
    ]
    refuse_if_any(
        faults,
        f"It is not certain whose samples {path} holds. Give each subject one sample, named as in "
        "the participants table:",
    )
    if compound:
        logger.info("Read samples' names as FID_IID (%d): %s.", len(compound), listing(compound, 3))
    return {subject: row for subject, (row,) in rows.items()}


def _certain_iid(sample: str) -> str | None:
    """Give the IID of a name whose FID is the IID again, or PLINK's 0 for none."""
    half = sample[: len(sample) // 2]
    if sample == f"{half}_{half}":
        return half
    return sample.removeprefix("0_") if sample.startswith("0_") else None


def _possible_iids(sample: str) -> list[str]:
    """List what follows each underscore, since both FID and IID may hold some."""
    return [sample[place + 1 :] for place, letter in enumerate(sample) if letter == "_"]
