"""Which spellings in a categorical column are one level."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

import pandas as pd

# A letter twice, as in AA, Aa and a/a, for one gene or several.
_GENOTYPE = re.compile(r"(([a-z])[/|]?\2 ?)+")
_BASES = re.compile(r"[acgt][/|]?[acgt]")
_HAPLOTYPE = re.compile(r"[a-z][A-Z]")


def as_level(value: str | float) -> str:
    return value if isinstance(value, str) else f"{value:.15g}"


def usual_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Give each spelling's level: the commonest of those that differ from it only by case."""
    alike = defaultdict(list)
    for spelling in counts:
        alike[spelling.casefold()].append(spelling)
    levels: dict[str, str] = {}
    for folded, spellings in alike.items():
        if len(spellings) > 1 and _case_matters(folded, spellings, alike.keys() - {folded}):
            levels |= {spelling: spelling for spelling in spellings}
        else:
            levels |= dict.fromkeys(spellings, max(spellings, key=lambda s: (counts[s], s)))
    return levels


def _case_matters(folded: str, spellings: list[str], others: Collection[str]) -> bool:
    """Whether case tells alleles apart, as in AA, Aa and aa, or in the haplotypes Ab and aB."""
    if not _GENOTYPE.fullmatch(folded):
        return any(map(_HAPLOTYPE.fullmatch, spellings))
    if any(_BASES.fullmatch(other) and folded[0] in other for other in others):
        return False  # beside AG the letters are bases, and aa is AA
    return not others or any(not (each.isupper() or each.islower()) for each in spellings)


def respelled(column: pd.Series) -> tuple[pd.Series, list[str]]:
    """Give each level of a text column one spelling, and say which were changed."""
    counts = Counter(column.dropna())
    changed = {old: new for old, new in usual_spellings(counts).items() if old != new}
    if not changed:
        return column, []
    cells = [changed.get(cell, cell) for cell in column]
    notes = [f"{old} as {new} ({counts[old]})" for old, new in sorted(changed.items())]
    return pd.Series(cells, column.index, object, column.name), notes


def levels_of(column: pd.Series) -> list[str]:
    """List the levels that a column has: in its categories' order, or else sorted."""
    present = set(column.dropna())
    if isinstance(column.dtype, pd.CategoricalDtype):
        return [level for level in column.cat.categories if level in present]
    return sorted(present)


def in_order(column: pd.Series, order: Collection[str]) -> pd.Series:
    """Give a text column's levels an order. Any that it lacks come last, and sorted."""
    cells = column.astype(object).where(column.notna(), None)
    present = set(cells.dropna())
    levels = [level for level in order if level in present] + sorted(present - set(order))
    return cells if levels == sorted(levels) else cells.astype(pd.CategoricalDtype(levels))


def level_orders(table: pd.DataFrame) -> dict[str, list[str]]:
    """List the levels of each column that has them in another order than the sorted one."""
    orders = {name: levels_of(table[name]) for name in table.select_dtypes("category")}
    return {name: levels for name, levels in orders.items() if levels != sorted(levels)}
