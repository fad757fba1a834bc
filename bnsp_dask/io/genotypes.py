"""Chosen variants from PLINK's .bed and .raw files, and from VCF."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bnsp_dask.errors import BnspError, listing


class Variant(NamedTuple):
    name: str
    counted: str
    other: str | None  # a .raw file does not say
    dosages: NDArray[np.float64]  # NaN for a missing call


def read_genotypes(path: Path, requests: Sequence[str]) -> tuple[list[str], list[Variant]]:
    """Read the subjects and the variants. A request is an id, or `id=allele` to count that one."""
    wanted = {name: allele for name, _, allele in (each.partition("=") for each in requests)}
    endings = {".bed": _bed, ".raw": _raw, ".vcf": _vcf, ".vcf.gz": _vcf, ".bcf": _vcf}
    read = next((endings[end] for end in endings if path.name.lower().endswith(end)), None)
    if read is None:
        raise BnspError(f"{path} should end in {listing(endings)}.")
    try:
        subjects, variants = read(path, wanted)
    except (BnspError, MemoryError, ImportError):
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        raise BnspError(f"{path} cannot be read; is it whole? ({error})") from None
    counts = Counter(variant.name for variant in variants)
    for faulty, fault in (
        ([name for name in wanted if not counts[name]], "has no variant"),
        ([name for name, count in counts.items() if count > 1], "has more than one record for"),
        ([name for name, count in Counter(subjects).items() if count > 1], "repeats the subjects"),
        (
            [v.name for v in variants if (abs(v.dosages - 1) > 1).any()],
            "has counts outside 0 to 2 for",
        ),
    ):
        if faulty:
            raise BnspError(f"{path} {fault} {listing(faulty)}.")
    by_name = {variant.name: variant for variant in variants}
    return subjects, [_counting(by_name[name], allele) for name, allele in wanted.items()]


def _counting(variant: Variant, allele: str) -> Variant:
    if allele in ("", variant.counted):
        return variant
    if allele != variant.other:
        known = f"and {variant.other}" if variant.other else "and does not name the other"
        raise BnspError(f"{variant.name} has the allele {variant.counted} {known}, not {allele}.")
    return Variant(variant.name, allele, variant.counted, 2 - variant.dosages)


def _bed(path: Path, wanted: Collection[str]) -> tuple[list[str], list[Variant]]:
    from bed_reader import open_bed

    with open_bed(path, count_A1=True, num_threads=1) as bed:
        chosen = np.flatnonzero(np.isin(bed.sid, list(wanted)))
        dosages = bed.read(np.s_[:, chosen], dtype="float64").T
        labels = (each[chosen].tolist() for each in (bed.sid, bed.allele_1, bed.allele_2))
        return bed.iid.tolist(), list(map(Variant, *labels, dosages))


def _raw(path: Path, wanted: Collection[str]) -> tuple[list[str], list[Variant]]:
    """Read a .raw file, whose columns are named like rs123_A or rs123_A(/G) if they count A."""

    def parse(column: str) -> tuple[str, str, str | None]:
        name, _, alleles = column.rpartition("_")
        counted, _, other = alleles.removesuffix(")").partition("(/")
        return name, counted, other or None

    table = pd.read_csv(
        path,
        sep=r"\s+",
        dtype=str,
        keep_default_na=False,
        usecols=lambda column: column == "IID" or parse(column)[0] in wanted,
    )
    dosages = table.drop(columns="IID").replace("NA", "nan").astype(float)
    return table["IID"].tolist(), [
        Variant(*parse(column), values.to_numpy())
        for column, values in dosages.items()
        if not column.endswith("_HET")
    ]


def _vcf(path: Path, wanted: Collection[str]) -> tuple[list[str], list[Variant]]:
    from cyvcf2 import VCF

    file = VCF(str(path))
    try:
        return list(file.samples), [each for row in file for each in _from_record(row, wanted)]
    finally:
        file.close()


def _from_record(record: Any, wanted: Collection[str]) -> Iterator[Variant]:
    for name in (record.ID or "").split(";"):
        if name not in wanted:
            continue
        if len(record.ALT) > 1:
            raise BnspError(f"{name} has several alternative alleles. Split it with bcftools norm.")
        if not {"GT", "DS"} & set(record.FORMAT):
            raise BnspError(f"{name} has neither calls (GT) nor dosages (DS).")
        dosages: Any = np.nan
        if "GT" in record.FORMAT:
            # The last entry is the phase. A haploid call counts twice, as in PLINK.
            calls = [[np.nan if a < 0 else a for a in call[:-1]] for call in record.genotypes]
            dosages = np.array([2 * sum(call) / len(call) for call in calls])
        if "DS" in record.FORMAT:
            imputed = record.format("DS")[:, 0].astype(float).round(6)
            dosages = np.where(np.isnan(imputed), dosages, imputed)
        yield Variant(name, (record.ALT or ["."])[0], record.REF, dosages)
