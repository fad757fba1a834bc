"""Requests for variants, as users write them."""

import fnmatch
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

from bnsp_dask.errors import named, refuse_if_any
from bnsp_dask.io.genotypes.variants import Record, standard_chromosome
from bnsp_dask.io.text import read_list

_REGION = re.compile(r"([^:]+):([0-9]{1,18})(?:-([0-9]{1,18})|:([^:]+):([^:]+))?")


class Region(NamedTuple):
    """A stretch of a chromosome with both its ends, or one position and perhaps its alleles."""

    chromosome: str
    start: int
    end: int
    alleles: tuple[str, ...]

    def holds(self, record: Record) -> bool:
        """Say whether a record on this chromosome is here, with the alleles in either order."""
        if not self.start <= record.position <= self.end:
            return False
        return set(self.alleles) <= set(f"{record.other},{record.counted}".upper().split(","))


class Request(NamedTuple):
    """One entry of the option `variants`. Its text may be an id, whatever else it looks like."""

    text: str
    allele: str
    wildcard: str | None  # as a regular expression
    region: Region | None

    @classmethod
    def parse(cls, entry: str) -> Self:
        """Read `rs1`, `rs1*`, `22:1000`, `22:1000:G:A` or `22:1000-2000`, and any `=allele`."""
        text, _, allele = (part.strip() for part in entry.partition("="))
        wildcard = region = None
        if "*" in text or "?" in text:
            wildcard = fnmatch.translate(text.replace("[", "[[]"))
        elif found := _REGION.fullmatch(text.upper()):
            chromosome, start, end, *alleles = found.groups()
            given = tuple(filter(None, alleles))
            region = Region(standard_chromosome(chromosome), int(start), int(end or start), given)
        return cls(text, allele, wildcard, region)


def expand_lists(requests: Sequence[str], folder: Path) -> list[str]:
    """Replace each request that names a file by its lines, less the blank and `#` lines.

    A relative path starts at `folder`.
    """
    expanded, empty = [], []
    for request in requests:
        # Unlike pathlib's, these take any text: an indel's name can be too long for a path.
        path = folder / os.path.expanduser(request)  # noqa: PTH111
        if not os.path.isfile(path):  # noqa: PTH113
            expanded.append(request)
            continue
        listed = [line for line in read_list(path) if not line.startswith("#")]
        if not listed:
            empty.append(str(path))
        expanded += listed
    refuse_if_any(empty, f"These files of {named('variants')} list none:")
    return expanded
