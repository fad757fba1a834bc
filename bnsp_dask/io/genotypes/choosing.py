"""Choosing a file's records by the user's requests, in one pass that keeps only the matches."""

import functools
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bnsp_dask.errors import BnspError, listing, named, refuse_if_any
from bnsp_dask.io.genotypes.requests import Request
from bnsp_dask.io.genotypes.variants import Chosen, Record, standard_chromosome

logger = logging.getLogger(__name__)

MOST_VARIANTS = 5_000  # each becomes a column of the participants table
_BIN = 2**20  # bases. Regions are filed by bin, so that a record is compared with few of them
_LAST_POSITION = 2**32


class _Match(NamedTuple):
    row: int  # in the file
    name: str
    record: Record


class Chooser:
    """The requests for one file's variants, filed so that each record is quick to look up."""

    def __init__(self, path: Path, entries: Sequence[str]) -> None:
        self._path = path
        self._requests = [Request.parse(entry) for entry in dict.fromkeys(entries)]
        self._texts = {request.text for request in self._requests}
        self._require_few(len(self._texts))
        self._wildcards = {
            each.text: re.compile(each.wildcard) for each in self._requests if each.wildcard
        }
        self._bins = defaultdict(list)
        for text, region in {each.text: each.region for each in self._requests}.items():
            if region is not None:
                for number in range(
                    region.start // _BIN, min(region.end, _LAST_POSITION) // _BIN + 1
                ):
                    self._bins[region.chromosome, number].append((text, region))
        self._standard = functools.cache(standard_chromosome)

    def choose(self, records: Iterable[Record]) -> list[Chosen]:
        """Give the chosen records in the order of the requests, or an error with every fault."""
        matches: dict[str, list[_Match]] = defaultdict(list)
        kept, has_positions = 0, True
        for row, record in enumerate(records):
            has_positions = record.chromosome is not None
            if names := self._names_by_request(record):
                kept += 1
                self._require_few(kept)
                for text, name in names.items():
                    matches[text].append(_Match(row, name, record))

        chosen: dict[int, Chosen] = {}
        faults, unmatched = [], []
        for request in self._requests:
            found = _biallelic(request, _closest(request, matches[request.text]))
            if not found:
                unmatched.append(request)
            elif fault := _request_fault(request, found):
                faults.append(fault)
            else:
                for row, name, record in found:
                    first = chosen.get(row, Chosen(name, record, ""))
                    if request.allele and first.allele not in ("", request.allele):
                        faults.append(
                            f"{first.name} is to count both {first.allele} and {request.allele}."
                        )
                    chosen[row] = first._replace(allele=first.allele or request.allele)
        distinct = _named_apart(list(chosen.values()))
        refuse_if_any(
            [*_unmatched_faults(unmatched, has_positions), *faults, *_record_faults(distinct)],
            f"{self._path} cannot give what {named('variants')} asks for:",
        )
        return distinct

    def _names_by_request(self, record: Record) -> dict[str, str]:
        """Map the text of each request that a record fits to the name it gives the record."""
        fitting, names = {}, record.names
        if self._bins and record.chromosome is not None:
            key = self._standard(record.chromosome), record.position // _BIN
            for text, region in self._bins.get(key, ()):
                if region.holds(record):
                    fitting[text] = names[0]
        for name in names:
            if name in self._texts:
                fitting[name] = name
            for text, wildcard in self._wildcards.items():
                if wildcard.match(name):
                    fitting.setdefault(text, name)
        return fitting

    @staticmethod
    def _require_few(count: int) -> None:
        if count > MOST_VARIANTS:
            raise BnspError(
                f"{named('variants')} chooses more than {MOST_VARIANTS:,} variants, which is the "
                "limit. Choose fewer, or narrower wildcards and regions."
            )


def _biallelic(request: Request, matches: list[_Match]) -> list[_Match]:
    """Pass over the multi-allelic records of a wildcard or a stretch, if it has any others."""
    is_broad = request.wildcard or (request.region and request.region.start < request.region.end)
    plain = [each for each in matches if not _is_multiallelic(each.record)]
    if not (is_broad and 0 < len(plain) < len(matches)):
        return matches
    skipped = [each.name for each in matches if _is_multiallelic(each.record)]
    logger.warning("Passed over for having several alternative alleles: %s.", listing(skipped))
    return plain


def _closest(request: Request, matches: list[_Match]) -> list[_Match]:
    """Prefer a record with this very id, and then one with the alleles in the order given."""
    if by_id := [each for each in matches if request.text in each.record.ids]:
        return by_id
    if request.region is None:
        return matches
    # An insertion A:AT and a deletion AT:A can share a position.
    return [
        each
        for each in matches
        if request.region.alleles == (str(each.record.other).upper(), each.record.counted.upper())
    ] or matches


def _request_fault(request: Request, found: list[_Match]) -> str | None:
    """Say why a request cannot be met by the records that it matches, if it cannot."""
    record = found[0].record
    if len(found) > 1:
        loci = [each.record.locus for each in found]
        # Where the loci repeat too, _record_faults says so.
        if request.text in record.ids and record.chromosome and len(set(loci)) > 1:
            return (
                f"There is more than one record for {request.text}. Choose by position and "
                f"alleles: {listing(loci)}."
            )
        if request.allele:
            return f"{request.text} matches {len(found)} variants, but ={request.allele} needs one."
    if request.allele not in ("", record.counted, record.other) and not _is_multiallelic(record):
        known = f"and {record.other}" if record.other else "and does not name the other"
        return f"{found[0].name} has the allele {record.counted} {known}, not {request.allele}."
    return None


def _named_apart(chosen: list[Chosen]) -> list[Chosen]:
    """Name the records that share an id by their position and alleles."""
    counts = Counter(each.name for each in chosen)
    return [
        each._replace(name=each.record.locus)
        if counts[each.name] > 1 and each.record.chromosome is not None
        else each
        for each in chosen
    ]


def _unmatched_faults(requests: list[Request], has_positions: bool) -> Iterator[str]:
    if not requests:
        return
    yield f"It has no variant {listing(each.text for each in requests)}."
    if not has_positions and any(each.region for each in requests):
        yield "A .raw file has no positions, so choose its variants by id."
    if backwards := [
        each.text for each in requests if each.region and each.region.start > each.region.end
    ]:
        yield f"A region's start comes first, unlike in {listing(backwards)}."
    if paths := [each.text for each in requests if re.search(r"[/\\]|\.[a-z]+$", each.text)]:
        yield f"Nor is there a file {listing(paths)} to list variants."


def _record_faults(chosen: list[Chosen]) -> Iterator[str]:
    if names := [each.name for each in chosen if _is_multiallelic(each.record)]:
        yield (
            f"There are several alternative alleles for {listing(names)}. Leave these out, or "
            "split them with bcftools norm -m-."
        )
    counts = Counter(each.name for each in chosen)
    if names := [name for name, count in counts.items() if count > 1]:
        yield (
            f"There is more than one record for {listing(names)}, and no position or allele "
            "tells them apart. Remove the duplicates, or give them ids of their own."
        )


def _is_multiallelic(record: Record) -> bool:
    return "," in record.counted or "," in (record.other or "")
