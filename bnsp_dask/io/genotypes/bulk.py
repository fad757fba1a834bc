"""All of a file's variants: listed once, and then read in place, any few at a time."""

import hashlib
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.errors import BnspError
from bnsp_dask.io.genotypes.files import companions, library_errors
from bnsp_dask.io.genotypes.oxford import bgen_dosages, bgen_records, bgen_samples, open_bgen
from bnsp_dask.io.genotypes.plink import PGEN_MISSING, VariantFile, open_pgen, read_samples
from bnsp_dask.io.genotypes.variants import Record

MOST_LISTED = 20_000_000
_LISTS = {".bed": (".bim", ".fam"), ".pgen": (".pvar", ".psam")}
_MOST_HASHED = 2**30  # bytes
_OURS = "is it whole, and are the files beside it its own?"


class GenotypeFile(NamedTuple):
    """What a worker needs to read any variant. It counts the same alleles as an ingest."""

    path: Path
    samples: int
    variants: int
    multiallelic: dict[int, int]  # those variants' numbers of alleles, by row, in a .pgen file

    def read(self, places: Integers, samples: Integers) -> Floats:
        """Read dosages on (variant, sample), with NaN for missing. See `Catalogue.places`."""
        dosages = np.empty((len(places), len(samples)), np.float32)
        if len(places):
            read = {".bed": self._bed, ".pgen": self._pgen}.get(
                self.path.suffix.lower(), self._bgen
            )
            read(places, samples, dosages)
        return dosages

    def _bed(self, places: Integers, samples: Integers, out: Floats) -> None:
        from bed_reader import open_bed

        with (
            library_errors(self.path, _OURS),
            open_bed(self.path, self.samples, self.variants, count_A1=True, num_threads=1) as bed,
        ):
            out[:] = bed.read(np.s_[samples, places[:, 0]], dtype="float32").T

    def _pgen(self, places: Integers, samples: Integers, out: Floats) -> None:
        alleles, whole = np.full(self.variants, 2, np.uint16), np.empty(self.samples, np.float32)
        alleles[list(self.multiallelic)] = list(self.multiallelic.values())
        with library_errors(self.path, _OURS), open_pgen(self.path, self.samples, alleles) as pgen:
            for row, into in zip(places[:, 0].tolist(), out, strict=True):
                pgen.read_dosages(row, whole)
                into[:] = whole[samples]
        out[out == PGEN_MISSING] = np.nan

    def _bgen(self, places: Integers, samples: Integers, out: Floats) -> None:
        """With no index, the library would walk the whole file. So it gets one of these alone."""
        with tempfile.TemporaryDirectory() as folder, self.path.open("rb") as source:
            with (few := Path(folder) / self.path.name).open("wb") as copy:
                first = source.read(4)
                header = first + source.read(int.from_bytes(first, "little"))
                copy.write(header[:8] + len(places).to_bytes(4, "little") + header[12:])
                for start, stop in places.tolist():
                    source.seek(start)
                    copy.write(source.read(stop - start))
            with open_bgen(few) as file:
                for record, into in zip(bgen_records(self.path, file), out, strict=True):
                    into[:] = bgen_dosages(self.path, record.source, record.names[0])[samples]


class Catalogue(NamedTuple):
    file: GenotypeFile
    samples: list[str]
    variants: pd.DataFrame  # variant, chromosome, position, counted and other
    places: Integers  # (variant, 2): each one's row twice or, in BGEN, its first and last bytes

    @property
    def multiallelic(self) -> Any:
        return (self.variants["counted"] + self.variants["other"]).str.contains(",").to_numpy()

    @property
    def digest(self) -> list[Any]:
        """What changes when the file does. One that is too large to read is known by its time."""
        listed = pd.util.hash_pandas_object(self.variants.astype(str).astype(object), index=False)
        status, content = self.file.path.stat(), None
        if status.st_size <= _MOST_HASHED:
            with self.file.path.open("rb") as stream:
                content = hashlib.file_digest(stream, "sha256").hexdigest()
        of_list = hashlib.sha256(listed.to_numpy().tobytes()).hexdigest()
        return [of_list, self.samples, status.st_size, content or status.st_mtime_ns]


def read_catalogue(path: Path) -> Catalogue:
    """List a file's samples and variants. Variants that share an id are named by their loci.

    If those are the same too, the second gets ~2.
    """
    multiallelic = {}
    if (ending := path.suffix.lower()) == ".bgen":
        with open_bgen(path) as file:
            samples = bgen_samples(path, file)
            table = _listed(path, bgen_records(path, file), in_bytes=True)
    elif ending in _LISTS:
        of_variants, of_samples = companions(path, *_LISTS[ending])
        samples, records = read_samples(of_samples), VariantFile(of_variants)
        table = _listed(path, records, in_bytes=False)
        multiallelic = {row: count for row, count in enumerate(records.allele_counts) if count > 2}
    else:
        raise BnspError(
            f"{path} should end in .bed, .pgen or .bgen, which can be read in place. "
            "plink2 --make-pgen converts other formats."
        )
    shared = table[table["variant"].duplicated(keep=False)]
    parts = (shared[name].astype(str) for name in ("position", "other", "counted"))
    table.loc[shared.index, "variant"] = shared["chromosome"].str.cat(list(parts), sep=":")
    names = table["variant"][table["variant"].duplicated(keep=False)]
    copies = names.groupby(names).cumcount()
    table.loc[copies.index[copies > 0], "variant"] += "~" + (copies[copies > 0] + 1).astype(str)
    places = np.column_stack([table.pop("start"), table.pop("stop")])
    return Catalogue(
        GenotypeFile(path, len(samples), len(table), multiallelic), samples, table, places
    )


def _listed(path: Path, records: Iterable[Record], in_bytes: bool) -> pd.DataFrame:
    parts, rows = [], []
    names = ["variant", "chromosome", "position", "counted", "other", "start", "stop"]
    for number, record in enumerate(records, 1):
        at = record.source
        place = (at.fileoffset, at.next_variant_offset) if in_bytes else (at, at)
        alleles = record.counted, record.other
        rows.append((record.names[0], record.chromosome, record.position, *alleles, *place))
        if number % 2**16 == 0:  # a frame holds them in a fraction of the memory
            parts.append(pd.DataFrame(rows, columns=names))
            rows = []
        if number > MOST_LISTED:
            raise BnspError(
                f"{path} has over {MOST_LISTED:,} variants, which is the limit. Split it."
            )
    if rows:
        parts.append(pd.DataFrame(rows, columns=names))
    if not parts:
        raise BnspError(f"{path} has no variants.")
    return pd.concat(parts, ignore_index=True)
