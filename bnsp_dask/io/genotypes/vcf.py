"""VCF and BCF files."""

import logging
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.errors import listing, refuse_if_any
from bnsp_dask.io.genotypes.choosing import Chooser
from bnsp_dask.io.genotypes.files import library_errors, library_items
from bnsp_dask.io.genotypes.variants import (
    Chosen,
    Genotypes,
    Record,
    are_probabilities,
    expected_dosages,
    real_ids,
    standard_chromosome,
)

logger = logging.getLogger(__name__)

_MISSING, _PAST_PLOIDY = -1, -2  # in cyvcf2's arrays of alleles


class _Uncountable(Exception):
    """A record that gives no dosages. Its message follows the variant's name."""


def read_vcf(path: Path, chooser: Chooser) -> Genotypes:
    """Read a VCF or BCF file, counting ALT: from DS where there is one, else GT, else GP."""
    from cyvcf2 import VCF

    with library_errors(path, "is its header whole, with no sample named twice?"):
        file = VCF(str(path))
        samples = list(file.samples)
    variants, faults, no_ploidy = [], [], []
    with closing(file):
        for chosen in chooser.choose(_records(path, file)):
            try:
                fields = _fields(path, chosen)
                variants.append(chosen.with_dosages(_dosages(fields, chosen.record)))
            except _Uncountable as fault:
                faults.append(f"{chosen.name} {fault}.")
                continue
            if fields.keys() == {"DS"} and _chromosome(chosen.record) == "X":
                no_ploidy.append(chosen.name)
    refuse_if_any(faults, f"{path} has variants that cannot be counted:")
    if no_ploidy:
        logger.warning(
            "With no calls (GT) to show who has one X, dosages are taken as 0 to 2 for all: %s.",
            listing(no_ploidy),
        )
    return Genotypes(samples, variants)


def _records(path: Path, file: Any) -> Iterator[Record]:
    fields = ((row.ID, row.CHROM, row.POS, row.REF, row.ALT, row) for row in file)
    for ids, chromosome, position, ref, alt, row in library_items(path, fields):
        names = real_ids((ids or "").split(";"))
        yield Record(names, chromosome, position, ref, ",".join(alt) or ".", row)


def _chromosome(record: Record) -> str:
    return standard_chromosome(record.chromosome or "")


def _fields(path: Path, chosen: Chosen) -> dict[str, Any]:
    """Read those of GT, DS, GP and HDS that a record has, each with a row for a sample."""
    row = chosen.record.source
    with library_errors(path):
        fields = {key: row.format(key) for key in ("DS", "GP", "HDS") if key in row.FORMAT}
        calls = row.genotype.array() if "GT" in row.FORMAT else None
    # htslib reads as text a field that the header does not declare.
    numeric = {
        key: each for key, each in fields.items() if each is not None and each.dtype.kind == "f"
    }
    for key in ("DS", "GP"):
        if key in fields.keys() - numeric.keys() and (key == "DS" or calls is None):
            raise _Uncountable(f"has {key}, which the header should declare as Type=Float")
    # The last column of the calls is the phase.
    return numeric if calls is None else numeric | {"GT": calls[:, :-1]}


def _dosages(fields: dict[str, Any], record: Record) -> Floats:
    """Give each sample's count of ALT from 0 to 2. A haploid one counts twice, as in PLINK."""
    called = _from_calls(fields["GT"]) if "GT" in fields else np.full(1, np.nan)
    if "DS" in fields:
        imputed = fields["DS"][:, 0].astype(float).round(6)
        haploid = _is_haploid(fields, record, len(imputed))
        # Some programs have doubled the haploid dosages already, and then a call of ALT is above 1.
        doubled = (imputed[haploid] > 1).any() and not (imputed[haploid & (called == 2)] < 1).any()
        if not doubled:
            imputed[haploid] *= 2
        return np.where(np.isnan(imputed), called, imputed)
    if "GP" in fields and np.isnan(called).all():
        return _from_probabilities(fields["GP"])
    if "GT" not in fields:
        raise _Uncountable("has no calls (GT), dosages (DS) or probabilities (GP)")
    return called


def _from_calls(alleles: Integers) -> Floats:
    if (alleles > 1).any():
        raise _Uncountable("has a call of an allele that it does not list")
    counts = np.where((alleles == _MISSING).any(axis=1), np.nan, (alleles == 1).sum(axis=1))
    ploidy = (alleles != _PAST_PLOIDY).sum(axis=1)
    return 2 * counts / np.where(ploidy > 0, ploidy, np.nan)


def _from_probabilities(probabilities: Floats) -> Floats:
    # Before VCF 4.3, GP was phred-scaled, and programs differ on whether high means likely.
    if not are_probabilities(probabilities):
        raise _Uncountable(
            "has only GP, with values that are not probabilities. If they are phred-scaled, "
            "write the file with dosages (DS) or calls (GT)"
        )
    return expected_dosages(probabilities).round(6)


def _is_haploid(fields: dict[str, Any], record: Record, samples: int) -> Mask:
    """Find who has one copy, by the length of the call or else of HDS or GP."""
    chromosome = _chromosome(record)
    haploid = np.full(samples, chromosome in ("Y", "MT"))
    if "GT" in fields:
        single = (fields["GT"] != _PAST_PLOIDY).sum(axis=1) == 1
        known = ~single | (fields["GT"][:, 0] != _MISSING)
        # A lone dot is a missing haploid call, but is also written for a diploid one.
        haploid = single & (chromosome in ("X", "Y", "MT") or (single & known).any())
    else:
        known = np.zeros(samples, dtype=bool)
    for key, haploid_length in (("GP", 2), ("HDS", 1)):
        if key in fields:
            length = np.isfinite(fields[key]).sum(axis=1)
            haploid = np.where(known | (length == 0), haploid, length == haploid_length)
    return haploid
