"""BGEN files, and their .sample files."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.errors import BnspError
from bnsp_dask.io.genotypes.choosing import Chooser
from bnsp_dask.io.genotypes.files import (
    companions,
    library_errors,
    library_items,
    malformed,
    split_lines,
)
from bnsp_dask.io.genotypes.variants import (
    Chosen,
    Genotypes,
    Record,
    are_probabilities,
    expected_dosages,
    real_ids,
)


def read_bgen(path: Path, chooser: Chooser) -> Genotypes:
    """Read a BGEN file, counting the first allele, which is where PLINK 2 puts ALT."""
    with open_bgen(path) as file:
        samples, chosen = bgen_samples(path, file), chooser.choose(bgen_records(path, file))
        dosages = (bgen_dosages(path, each.record.source, each.name) for each in chosen)
        return Genotypes(samples, list(map(Chosen.with_dosages, chosen, dosages)))


@contextmanager
def open_bgen(path: Path) -> Iterator[Any]:
    from bgen import BgenReader

    with _root_logger_kept():
        with library_errors(path):
            file = BgenReader(path, delay_parsing=True)
        with closing(file):
            yield file


@contextmanager
def _root_logger_kept() -> Iterator[None]:
    """Keep the library's `logging.debug` from adding a handler, which would repeat our notes."""
    root, placeholder = logging.getLogger(), logging.NullHandler()
    root.addHandler(placeholder)
    try:
        yield
    finally:
        root.removeHandler(placeholder)


def bgen_samples(path: Path, file: Any) -> list[str]:
    """Give the ids of the .sample file if there is one, since a biobank's own are anonymous."""
    with library_errors(path):
        embedded = file.samples if file.header.has_sample_ids else None
    beside = path.with_suffix(".sample")
    if embedded is not None and not (beside.exists() or beside.is_symlink()):
        return embedded
    (beside,) = companions(path, ".sample")
    rows = _sample_ids(beside)
    if len(rows) != file.header.nsamples:
        raise BnspError(
            f"{beside} lists {len(rows)} samples, but {path} has {file.header.nsamples}."
        )
    samples = [row[-1] for row in rows]
    for spelled in (samples, ["_".join(row) for row in rows]):
        if embedded is not None and embedded != spelled and sorted(embedded) == sorted(spelled):
            raise BnspError(f"{beside} lists the samples of {path} in another order.")
    return samples


def _sample_ids(path: Path) -> list[list[str]]:
    """Read each sample's FID and IID, or its one id, from below the lines of names and types."""
    lines = list(split_lines(path))
    if len(lines) < 2 or lines[1][1][0] != "0":
        raise BnspError(f"{path} should start with a line of names, and one of types like 0 0 0 D.")
    names, types = lines[0][1], lines[1][1]
    has_two = types[1:2] == ["0"] and [name.lower() for name in names[1:2]] != ["missing"]
    for number, words in lines[1:]:
        if len(words) != len(names):
            raise malformed(path, number, f"has {len(words)} columns, and not {len(names)}")
    return [words[: 2 if has_two else 1] for _, words in lines[2:]]


def bgen_records(path: Path, file: Any) -> Iterator[Record]:
    fields = (((v.rsid, v.varid), v.chrom, v.pos, v.alleles, v) for v in file)
    for ids, chromosome, position, alleles, variant in library_items(path, fields):
        counted, other = "".join(alleles[:1]), ",".join(alleles[1:])
        yield Record(real_ids(ids), chromosome, position, other, counted, variant)


def bgen_dosages(path: Path, variant: Any, name: str) -> Floats:
    """Give the expected count of the first allele, scaled to two copies."""
    with library_errors(path):
        probabilities, is_phased = variant.probabilities, variant.is_phased
    # A phased sample has the two alleles' probabilities for each of its haplotypes in turn.
    if not are_probabilities(probabilities.reshape(-1, 2) if is_phased else probabilities):
        raise BnspError(f"{path} is damaged: {name} has probabilities that sum to over 1.")
    if is_phased:
        first = np.ma.masked_invalid(probabilities[:, ::2].astype(float))
        dosages = 2 * first.mean(axis=1).filled(np.nan)
    else:
        dosages = 2 - expected_dosages(probabilities)
    return dosages.round(6)  # the library gives single precision
