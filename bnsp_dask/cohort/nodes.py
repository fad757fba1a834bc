"""Agreeing on a cohort's regions."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bnsp_dask.errors import BnspError, listing, named, refuse_if_any
from bnsp_dask.io.matrices import MOST_NODES, Matrix

# A matrix may lack two regions, or less than this share of them. One that lacks more is of another
# atlas: names recur among Schaefer's resolutions, and the DKT atlas's are among Desikan's.
_LACKING_OF_TABLE = 0.2
_LACKING_OF_OTHERS = 0.05
_BACKGROUND = ("background", "unknown")


class Regions(NamedTuple):
    """The number and the names of the regions in one matrix."""

    size: int
    names: tuple[str, ...] | None
    listed: bool = False
    empty: tuple[int, ...] = ()  # the positions of those whose edges are all missing

    @classmethod
    def of(cls, matrix: Matrix) -> "Regions":
        size = len(matrix.values)
        empty = np.flatnonzero(np.isnan(matrix.values).sum(axis=1) == size - 1)
        return cls(size, matrix.names, matrix.listed, tuple(empty.tolist()))

    def lacking(self, nodes: Sequence[str]) -> list[str]:
        """Name the cohort's regions of which the matrix has no edge."""
        names = self.names or nodes
        present = set(names) - {names[at] for at in self.empty}
        return [node for node in nodes if node not in present]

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
        given = None if given is None else _without_background(given, seen)
        all_named = all(each.names for each in seen.values())
        nodes = _of_named(seen, given, stored) if all_named else _of_matrices(seen, given)
        labels = list(nodes.index)
    if len(nodes) > MOST_NODES:
        raise BnspError(
            f"There are {len(nodes):,} regions in all, and the limit is {MOST_NODES:,}."
        )
    if stored is not None and set(stored) != set(nodes.index):
        new, old = (Regions(len(names), tuple(names)) for names in (nodes.index, stored))
        raise BnspError(f"The regions are not the cohort's: this ingest {_difference(new, old)}.")
    return nodes, labels


def _numbered(size: int) -> pd.DataFrame:
    return pd.DataFrame(index=[f"node{n + 1:0{len(str(size))}}" for n in range(size)])


def _without_background(given: pd.DataFrame, seen: Mapping[str, Regions]) -> pd.DataFrame:
    """Drop a first row for the label 0, as BIDS's dseg.tsv may have, if no matrix has it."""
    if given.index.empty or given.index[0].casefold() not in _BACKGROUND:
        return given
    used = (
        given.index[0] in each.names if each.names else each.size == len(given)
        for each in seen.values()
    )
    return given if any(used) else given.iloc[1:]


def _of_matrices(seen: Mapping[str, Regions], given: pd.DataFrame | None) -> pd.DataFrame:
    """Settle the regions where some matrices have no names, so that all must be alike."""
    size = _require_alike(seen).size
    if given is not None and len(given) != size:
        raise BnspError(f"The matrices have {size} regions, but the nodes table has {len(given)}.")
    return _numbered(size) if given is None else given


def _require_alike(seen: Mapping[str, Regions], remedy: str = "") -> Regions:
    """Take the regions of most matrices, and refuse those that differ."""
    majority = Counter(each.key for each in seen.values()).most_common(1)[0][0]
    usual = next(each for each in seen.values() if each.key == majority)
    refuse_if_any(
        (f"{file} {_difference(odd, usual)}" for file, odd in seen.items() if odd.key != majority),
        f"{remedy}Most matrices have the same {usual.size} regions, but",
    )
    return usual


def _of_named(
    seen: Mapping[str, Regions], given: pd.DataFrame | None, stored: list[str] | None
) -> pd.DataFrame:
    """Settle the regions of matrices with names, each of which may lack a few."""
    if given is not None:
        _require_among(seen, list(given.index), _LACKING_OF_TABLE, "the nodes table's")
        return given
    orders = list(dict.fromkeys(each.names or () for each in seen.values()))
    if stored is not None:
        _require_among(seen, stored, _LACKING_OF_OTHERS, "the cohort's")
        return pd.DataFrame(index=_merged([orders[0], stored]))
    if not _are_one_atlas(seen.values()):
        remedy = f"If the matrices are of one atlas, list its regions in {named('nodes')}. "
        _require_alike(seen, remedy)
    return pd.DataFrame(index=_merged(orders))


def _require_among(seen: Mapping[str, Regions], names: list[str], share: float, whose: str) -> None:
    """Refuse the matrices that have other regions than these, or lack many of them."""
    atlas, known = Regions(len(names), tuple(names)), set(names)
    refuse_if_any(
        (
            f"{file} {_difference(each, atlas)}"
            for file, each in seen.items()
            if not known.issuperset(each.names or ()) or _lacks_many(each.size, atlas.size, share)
        ),
        f"The regions are not {whose} {atlas.size}. A matrix may add none, and lack only a few "
        "(give it rows and columns of n/a for more), but",
    )


def _lacks_many(size: int, whole: int, share: float) -> bool:
    return whole - size > 2 and (whole - size) / whole >= share


def _are_one_atlas(matrices: Iterable[Regions]) -> bool:
    """Whether the matrices differ only by lacking a few regions, and no name can be a slip.

    A foreign name is in less than half of them, and a misspelt one is never beside the right one.
    """
    tally = Counter(each.key[1] for each in matrices)
    names = list(frozenset().union(*tally))
    if any(_lacks_many(len(each), len(names), _LACKING_OF_OTHERS) for each in tally):
        return False
    has = np.array([[name in each for name in names] for each in tally], float)
    common = 2 * (list(tally.values()) @ has) >= tally.total()
    return bool(common.all() and (has.T @ has).all())


def _merged(orders: Sequence[Sequence[str]]) -> list[str]:
    """Keep the first order, and put each name that it lacks after its neighbour in another."""
    merged, placed = list(orders[0]), set(orders[0])
    for order in sorted(orders[1:], key=len, reverse=True):
        for at, name in enumerate(order):
            if name not in placed:
                merged.insert(merged.index(order[at - 1]) + 1 if at else 0, name)
                placed.add(name)
    return merged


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
    shared = set(usual.names) & set(found.names)
    lacking = [name for name in usual.names if name not in shared]
    added = [name for name in found.names if name not in shared]
    parts = {"lacks": lacking, "adds": added}
    return " and ".join(f"{verb} {listing(names, 4)}" for verb, names in parts.items() if names)
