"""Finding the column that names a table's rows."""

import fnmatch
import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from bnsp_dask.errors import BnspError


class Keys(NamedTuple):
    """The names that such a column may have, whatever their case. `*` is a wildcard."""

    ranks: Sequence[Sequence[str]]  # an earlier rank wins, and two names of one rank are a doubt
    name: str  # the one to recommend
    remedy: str = ""  # another way than renaming
    weak: str = ""  # a name that often only numbers the rows, and so cannot decide against another
    last_resort: str | None = None
    row_names: bool = False  # whether a first column with no name will do, if it is no numbering

    @classmethod
    def preferring(cls, first: str, *others: str) -> "Keys":
        return cls([[first], others], first)

    def find(self, row: Sequence[str], origin: str) -> str | None:
        """Give a row's key of the best rank, if it has any."""
        if not (found := self.ranked(row)):
            return None
        best = found[0]
        if len(set(best)) > 1:
            raise self.doubt(best, origin)
        if fold_name(best[0]) == self.weak and len(found) > 1:
            raise self.doubt([*best, *found[1]], origin)
        return best[0]

    def ranked(self, row: Sequence[str]) -> list[list[str]]:
        """List a row's keys, in a list for each rank that has any."""
        folded = list(map(fold_name, row))
        patterns = (_pattern(tuple(rank)) for rank in self.ranks if rank)
        found = (
            [c for c, f in zip(row, folded, strict=True) if each.match(f)] for each in patterns
        )
        return list(filter(None, found)) or [[cell] for cell in row if cell == self.last_resort]

    def doubt(self, names: Sequence[str], origin: str) -> BnspError:
        return BnspError(
            f"{' or '.join(names)} could name the rows of {origin}. "
            f"Rename the right one to {self.name}{self.remedy}."
        )

    def is_key(self, cell: str) -> bool:
        return bool(self.ranked([cell]))

    def absent_from(self, origin: str) -> str:
        return f"{origin} has no column named {self.name}. Give one that name{self.remedy}."


@functools.cache
def _pattern(names: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(fnmatch.translate(fold_name(n).replace("[", "[[]")) for n in names))


def fold_name(name: str) -> str:
    return name.casefold().replace(" ", "_")


def name_words(name: str) -> list[str]:
    """Split a column's name into its words and numbers, as SiteID_2 into site, id and 2."""
    return [word.casefold() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+", name)]
