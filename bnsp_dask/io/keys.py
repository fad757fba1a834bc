"""Finding the column that names a table's rows."""

import fnmatch
import re
from collections.abc import Sequence
from typing import NamedTuple

from bnsp_dask.errors import BnspError


class Keys(NamedTuple):
    """The names that such a column may have, whatever their case. `*` is a wildcard."""

    ranks: Sequence[Sequence[str]]  # an earlier rank wins, and two names of one rank are a doubt
    name: str  # the one to recommend
    remedy: str = ""  # another way than renaming

    @classmethod
    def preferring(cls, first: str, *others: str) -> "Keys":
        return cls([[first], others], first)

    def find(self, rows: Sequence[Sequence[str]], origin: str) -> tuple[int, str] | None:
        """Give the position of the first row that has a key of the best rank, and that key."""
        folded = [list(map(fold_name, row)) for row in rows]
        for rank in filter(None, self.ranks):
            patterns = (fnmatch.translate(fold_name(name).replace("[", "[[]")) for name in rank)
            fits = re.compile("|".join(patterns)).match
            for position, row in enumerate(folded):
                found = [rows[position][at] for at, cell in enumerate(row) if fits(cell)]
                if len(set(found)) > 1:
                    raise BnspError(
                        f"{' or '.join(found)} could name the rows of {origin}. "
                        f"Rename the right one to {self.name}{self.remedy}."
                    )
                if found:
                    return position, found[0]
        return None

    def is_key(self, cell: str) -> bool:
        return self.find([[cell]], "") is not None

    def absent_from(self, origin: str) -> str:
        return f"{origin} has no column named {self.name}. Give one that name{self.remedy}."


def fold_name(name: str) -> str:
    return name.casefold().replace(" ", "_")
