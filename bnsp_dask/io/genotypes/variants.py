"""A variant: as its file lists it, once it is chosen, and with its dosages."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats

# PLINK numbers these. The pseudoautosomal regions have X's coordinates.
_CHROMOSOMES = {"23": "X", "24": "Y", "26": "MT", "M": "MT"} | dict.fromkeys(
    ("25", "XY", "PAR1", "PAR2"), "X"
)


class Variant(NamedTuple):
    name: str
    counted: str
    other: str | None  # a .raw file may not say
    dosages: Floats  # from 0 to 2 whatever the ploidy, and NaN for a missing call
    allele_named: bool  # the request said which allele to count


class Genotypes(NamedTuple):
    samples: list[str]
    variants: list[Variant]


class Record(NamedTuple):
    """What a file says of a variant before its genotypes are decoded."""

    ids: tuple[str, ...]
    chromosome: str | None  # None in a .raw file, which has no positions
    position: int
    other: str | None  # REF, in the formats that have one
    counted: str  # ALT. In either, commas part the alleles of a multi-allelic variant
    source: Any  # what its reader finds the genotypes by

    @property
    def locus(self) -> str:
        """The name CHROM:POS:REF:ALT."""
        return f"{self.chromosome}:{self.position}:{self.other}:{self.counted}"

    @property
    def names(self) -> tuple[str, ...]:
        """Its ids or, if it has none, its locus."""
        return self.ids or (self.locus,)


class Chosen(NamedTuple):
    name: str
    record: Record
    allele: str  # to count, if a request named one

    def with_dosages(self, dosages: Floats) -> Variant:
        """Make the variant from the dosages of the allele that its file counts."""
        counted, other = self.record.counted, self.record.other
        if self.allele == other != counted:
            return Variant(self.name, self.allele, counted, 2 - dosages, allele_named=True)
        return Variant(self.name, counted, other, dosages, allele_named=bool(self.allele))


def real_ids(ids: Iterable[str]) -> tuple[str, ...]:
    """Leave out the marks that stand for no id."""
    return tuple([each for each in ids if each not in ("", ".", "---")])


def standard_chromosome(name: str) -> str:
    """Spell a chromosome one way, so that chr1, 01 and 1 are equal, and so are 23 and X."""
    plain = name.upper().removeprefix("CHR").lstrip("0")
    return _CHROMOSOMES.get(plain, plain)


def are_probabilities(values: Floats) -> bool:
    """Say whether no value is negative and no row sums to more than 1, but for rounding."""
    return not ((values < -1e-6).any() or (np.nansum(values, axis=1) > 1.02).any())


def expected_dosages(probabilities: Floats) -> Floats:
    """Give each sample's expected count of an allele, scaled to two copies.

    Column k is the probability of k copies, and NaN past the sample's ploidy. The dosage is
    2 Σ k p_k / (ploidy Σ p_k). A row of zeros, as IMPUTE writes a missing call, gives NaN.
    """
    ploidy = np.isfinite(probabilities).sum(axis=1) - 1
    weights = np.nan_to_num(probabilities.astype(float))
    with np.errstate(invalid="ignore"):
        return 2 * (weights @ np.arange(weights.shape[1])) / (ploidy * weights.sum(axis=1))
