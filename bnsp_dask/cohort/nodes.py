"""Agreeing on a cohort's regions."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from bnsp_dask.errors import BnspError, listing, refuse_if_any


class Regions(NamedTuple):
    """The number and the names of the regions in one matrix."""

    size: int
    names: tuple[str, ...] | None
    listed: bool = False

    @property
    def key(self) -> tuple[int, frozenset[str]]:
        return self.size, frozenset(self.names or ())


def agree_on_nodes(
    seen: Mapping[str, Regions], given: pd.DataFrame | None, stored: list[str] | None
) -> tuple[pd.DataFrame, list[str]]:
    """Settle the regions, and what the files call each. `stored` is for appending."""
    if any(each.listed for each in seen.values()):
        nodes, labels = _of_edge_lists(seen, given, stored)
    else:
        nodes = _of_matrices(seen, given)
        labels = list(nodes.index)
    if stored is not None and set(stored) != set(nodes.index):
        new, old = (Regions(len(names), tuple(names)) for names in (nodes.index, stored))
        raise BnspError(f"The regions are not the cohort's: this ingest {_difference(new, old)}.")
    return nodes, labels


def _numbered(size: int) -> pd.DataFrame:
    return pd.DataFrame(index=[f"node{n + 1:0{len(str(size))}}" for n in range(size)])


def _of_matrices(seen: Mapping[str, Regions], given: pd.DataFrame | None) -> pd.DataFrame:
    """Take the regions of most matrices, and refuse those that differ."""
    majority = Counter(each.key for each in seen.values()).most_common(1)[0][0]
    usual = next(each for each in seen.values() if each.key == majority)
    refuse_if_any(
        (f"{file} {_difference(odd, usual)}" for file, odd in seen.items() if odd.key != majority),
        f"Most matrices have the same {usual.size} regions, but",
    )
    if given is None:
        return pd.DataFrame(index=list(usual.names)) if usual.names else _numbered(usual.size)
    table = Regions(len(given), tuple(given.index) if usual.names else None)
    if table.key != majority:
        raise BnspError(
            f"The matrices have {usual.size} regions, "
            f"but the nodes table {_difference(table, usual)}."
        )
    return given


def _of_edge_lists(
    seen: Mapping[str, Regions], given: pd.DataFrame | None, stored: list[str] | None
) -> tuple[pd.DataFrame, list[str]]:
    """Settle the regions and their labels from all the edge lists, as none need have all."""
    refuse_if_any(
        (file for file, each in seen.items() if not each.listed), "Among edge lists, these are not:"
    )
    labels = {name for each in seen.values() for name in each.names or ()}
    spellings = Counter(label.casefold() for label in labels)
    if alike := sorted(label for label in labels if spellings[label.casefold()] > 1):
        raise BnspError(f"The edge lists spell regions in more than one way: {listing(alike)}.")
    known = given if given is not None or stored is None else pd.DataFrame(index=stored)
    if known is not None and labels <= set(known.index):
        return known, list(known.index)
    numbers = sorted(map(int, labels)) if all(map(str.isdecimal, labels)) else None
    if numbers is None or (known is None and numbers[-1] > 2 * len(numbers)):
        if known is not None:
            raise BnspError(
                f"The edge lists add the regions {listing(sorted(labels - {*known.index}))}."
            )
        names = sorted(labels) if numbers is None else list(map(str, numbers))
        return pd.DataFrame(index=names), names
    first = min(numbers[0], 1)
    if first == 0 and not any(
        {"0", str(numbers[-1])} <= set(each.names or ()) for each in seen.values()
    ):
        raise BnspError(
            f"No edge list has both region 0 and {numbers[-1]}. Are some numbered from 0, and "
            "others from 1?"
        )
    nodes = _numbered(numbers[-1] + 1 - first) if known is None else known
    if numbers[-1] - first >= len(nodes):
        raise BnspError(
            f"The edge lists run from {first} to {numbers[-1]}, past {len(nodes)} regions."
        )
    if first == 1 and numbers[-1] < len(nodes):
        raise BnspError(
            f"No edge list has region 0 or {len(nodes)}, so they could be numbered from 0 or 1. "
            "Add a line for either, such as '0 1 0', to one of them."
        )
    return nodes, [str(first + n) for n in range(len(nodes))]


def _difference(found: Regions, usual: Regions) -> str:
    if not found.names or not usual.names:
        naming = "names its regions, and the rest do not" if found.names else "has no region names"
        return f"has {found.size}" if found.size != usual.size else naming
    lacking = [name for name in usual.names if name not in found.names]
    added = [name for name in found.names if name not in usual.names]
    parts = {"lacks": lacking, "adds": added}
    return " and ".join(f"{verb} {listing(names, 4)}" for verb, names in parts.items() if names)
