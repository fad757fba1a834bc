"""PLINK's files: .bed with .bim and .fam, .pgen with .pvar and .psam, and .raw."""

import os
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bnsp_dask.arrays import Integers
from bnsp_dask.errors import BnspError
from bnsp_dask.io.genotypes.choosing import Chooser
from bnsp_dask.io.genotypes.files import companions, library_errors, malformed, split_lines
from bnsp_dask.io.genotypes.variants import Chosen, Genotypes, Record, real_ids

PGEN_MISSING = -9
_VARIANT_COLUMNS = ("ID", "POS", "REF", "ALT")


def read_bed(path: Path, chooser: Chooser) -> Genotypes:
    """Read a .bed file, counting the first allele of the .bim."""
    from bed_reader import open_bed

    bim, fam = companions(path, ".bim", ".fam")
    samples, variants = read_samples(fam), VariantFile(bim)
    chosen = chooser.choose(variants)
    shape, rows = (len(samples), len(variants.allele_counts)), [c.record.source for c in chosen]
    # Given the shape, the library does not load the .bim.
    with (
        library_errors(path, f"is it whole, and are {bim.name} and {fam.name} its own?"),
        open_bed(path, *shape, count_A1=True, num_threads=1) as bed,
    ):
        dosages = bed.read(np.s_[:, rows], dtype="float64")
    return Genotypes(samples, list(map(Chosen.with_dosages, chosen, dosages.T)))


def read_pgen(path: Path, chooser: Chooser) -> Genotypes:
    """Read a .pgen file, counting ALT: its dosage where one is stored, or else the call."""
    pvar, psam = companions(path, ".pvar", ".psam")
    samples, variants = read_samples(psam), VariantFile(pvar)
    chosen = chooser.choose(variants)
    rows = [each.record.source for each in chosen]
    dosages = np.empty((len(chosen), len(samples)))
    with (
        library_errors(path, f"is it whole, and are {pvar.name} and {psam.name} its own?"),
        open_pgen(path, len(samples), np.asarray(variants.allele_counts)) as pgen,
    ):
        for row, out in zip(rows, dosages, strict=True):
            pgen.read_dosages(row, out)
    dosages[dosages == PGEN_MISSING] = np.nan
    return Genotypes(samples, list(map(Chosen.with_dosages, chosen, dosages)))


def open_pgen(path: Path, samples: int, alleles: Integers) -> Any:
    """Open a .pgen file, given each variant's number of alleles."""
    from pgenlib import PgenReader

    # The library opens a file with a multi-allelic variant only if it is told where they all are.
    offsets = None
    if alleles.max(initial=2) > 2:
        offsets = np.cumulative_sum(alleles, dtype=np.uintp, include_initial=True)
    return PgenReader(os.fsencode(path), samples, len(alleles), allele_idx_offsets=offsets)


def read_raw(path: Path, chooser: Chooser) -> Genotypes:
    """Read a .raw file, whose columns are named like rs123_A or rs123_A(/G) if they count A."""
    lines = split_lines(path)
    header = [word.strip('"#') for word in next(lines, (0, []))[1]]  # R quotes what it rewrites
    if "IID" not in header:
        raise BnspError(f"{path} has no column IID, so it is not PLINK's .raw.")
    chosen = chooser.choose(_raw_records(header))
    iid, columns = header.index("IID"), [each.record.source for each in chosen]
    samples, counts = [], array("d")
    for number, words in lines:
        if len(words) != len(header):
            raise malformed(path, number, f"has {len(words)} columns, and not {len(header)}")
        samples.append(words[iid].strip('"'))
        cells = [words[column].strip('"') for column in columns]
        try:
            counts.extend(np.nan if cell == "NA" else float(cell) for cell in cells)
        except ValueError:
            raise malformed(path, number, "has a count that is neither a number nor NA") from None
    dosages = np.reshape(counts, (len(samples), len(chosen)))
    return Genotypes(samples, list(map(Chosen.with_dosages, chosen, dosages.T)))


def _raw_records(header: list[str]) -> Iterator[Record]:
    for column, title in enumerate(header):
        name, _, alleles = title.rpartition("_")
        counted, _, other = alleles.removesuffix(")").partition("(/")
        if name and counted != "HET":
            yield Record((name,), None, 0, other or None, counted, column)


def read_samples(path: Path) -> list[str]:
    """Read the IIDs of a .fam or .psam file. With no header, they are the second column."""
    samples: list[str] = []
    column = 1
    for number, words in split_lines(path):
        if not samples and words[0].startswith("#"):
            column = {"#IID": 0, "#FID": 1}.get(words[0], column)
        elif len(words) <= column:
            raise malformed(path, number, "has no IID")
        else:
            samples.append(words[column])
    if not samples:
        raise BnspError(f"{path} lists no samples.")
    return samples


class VariantFile:
    """The records of a .bim or .pvar file, a line at a time. It counts their alleles."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.allele_counts = array("H")

    def __iter__(self) -> Iterator[Record]:
        columns = None
        for number, words in split_lines(self.path):
            if words[0] == "#CHROM":
                if absent := [name for name in _VARIANT_COLUMNS if name not in words]:
                    raise malformed(self.path, number, f"has no column {' or '.join(absent)}")
                columns = [words.index(name) for name in _VARIANT_COLUMNS]
            if words[0].startswith("#"):
                continue
            if columns is None:  # CHROM, ID, perhaps centimorgans, POS, ALT, REF
                columns = [1, 2, 4, 3] if len(words) == 5 else [1, 3, 5, 4]
            try:
                ids, position, ref, alt = [words[column] for column in columns]
                base = int(float(position))  # R writes 100000 as 1e+05
            except (IndexError, ValueError, OverflowError):
                raise malformed(self.path, number, "lacks an id, position or allele") from None
            row = len(self.allele_counts)
            self.allele_counts.append(2 + alt.count(","))
            # An id from a VCF may be several, and is also known by the whole of it.
            names = real_ids([*ids.split(";"), ids] if ";" in ids else [ids])
            yield Record(names, words[0], base, ref, alt, row)
