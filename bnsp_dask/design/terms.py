"""Terms as users write them: `age`, `snp*`, `dx:age`, `log(volume)`, `spline(age, 4)`.

The text is only matched against the columns' names and three functions' names. It is never run.
"""

import itertools
import logging
import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from bnsp_dask.errors import BnspError, listing, named, refuse_if_any, suggestion
from bnsp_dask.io.names import matches

logger = logging.getLogger(__name__)

INTERCEPT = "intercept"
MOST_COLUMNS = 1000
_SIZES = {"poly": range(2, 6), "spline": range(2, 21)}
_MOST_FACTORS, _MOST_COLONS = 4, 24
_CALL = re.compile(r"(log)\s*\((.+)\)|(poly|spline)\s*\((.+),\s*(?:\w+\s*=\s*)?(\d{1,4})\s*\)")
_FORMS = "age, snp*, dx:age, log(volume), poly(age, 2), spline(age, 4) or intercept"


class Factor(NamedTuple):
    """A column, or a function of one."""

    column: str
    function: str = ""
    size: int = 1  # a polynomial's degree, or a spline's degrees of freedom

    def __str__(self) -> str:
        if self.function in _SIZES:
            return f"{self.function}({self.column}, {self.size})"
        return f"{self.function}({self.column})" if self.function else self.column


# The product of its factors. The intercept has none, and an interaction several.
Term = tuple[Factor, ...]


class Formula(NamedTuple):
    """A model's terms, with every interaction's parents among them."""

    terms: list[Term]
    adjust: list[Term]
    from_wildcards: set[Term]

    @property
    def columns(self) -> list[str]:
        return columns_of([*self.terms, *self.adjust])


def name_of(term: Term) -> str:
    return ":".join(map(str, term)) or INTERCEPT


def columns_of(terms: Iterable[Term]) -> list[str]:
    return list(dict.fromkeys(factor.column for term in terms for factor in term))


def possible_columns(texts: Iterable[str]) -> list[str]:
    """List all that may be a column's name or wildcard in some terms, before a table is known."""
    found: list[str] = []
    for text in texts:
        parts = text.split(":", _MOST_COLONS)
        for start, stop in itertools.combinations(range(len(parts) + 1), 2):
            piece = ":".join(parts[start:stop]).strip()
            call = _CALL.fullmatch(piece)
            found += [piece, (call[2] or call[4]).strip()] if call else [piece]
        found += map(str.strip, text.split("*"))  # so that dx*age is seen for what it is
    return list(dict.fromkeys(filter(None, found)))


def read_formula(
    columns: Collection[str], terms: Sequence[str], adjust: Sequence[str], aside: Collection[str]
) -> Formula:
    """Expand the wildcards, and add the parents that are not listed.

    A wildcard passes over the columns set `aside`, and among the terms over what is adjusted for.
    """
    fixed = [term for term in _expand(adjust, columns, aside) if term]
    asked = _expand(terms, columns, aside)
    if () in asked and INTERCEPT in adjust:
        raise BnspError(f"{INTERCEPT} cannot be both a term and adjusted for.")
    both = [term for term in asked if covering(term, fixed)]
    chosen = [term for term in asked if term not in both]
    if (written := [term for term in both if not asked[term]]) or (both and not chosen):
        names = listing(map(name_of, written or both))
        raise BnspError(f"{names} cannot be both a term and adjusted for.")
    refuse_if_any(
        (
            f"{name_of(term)} needs {name_of(parent)}"
            for term in fixed
            for parent in lower_orders(term)
            if covering(parent, chosen) and not covering(parent, fixed)
        ),
        f"An interaction is in a model only with its parents. Move these to {named('terms')}, or "
        f"their parents to {named('adjust')}:",
    )
    fixed = _with_parents(fixed, [])
    chosen = _with_parents(chosen, fixed)
    _require_one_curve([*chosen, *fixed])
    return Formula(chosen, fixed, {term for term in asked if asked[term]})


def lower_orders(term: Term) -> list[Term]:
    """List an interaction's parents and theirs: the products of some of its factors."""
    sizes = range(1, len(term))
    return [part for size in sizes for part in dict.fromkeys(itertools.combinations(term, size))]


def covering(term: Term, among: Iterable[Term]) -> Term | None:
    """Find the same term, or one that holds it as `poly(age, 2)` holds `age`."""
    for other in among:
        if len(other) == len(term) > 0 and all(
            ours == theirs or (ours == Factor(theirs.column) and theirs.function in _SIZES)
            for ours, theirs in zip(sorted(term), sorted(other), strict=True)
        ):
            return other
    return None


def _with_parents(terms: list[Term], present: list[Term]) -> list[Term]:
    wanted = dict.fromkeys(parent for term in terms for parent in lower_orders(term))
    added: list[Term] = []
    # Curves go first, since they make their straight lines needless.
    for parent in sorted(wanted, key=lambda term: -sum(each.function in _SIZES for each in term)):
        if not covering(parent, [*present, *terms, *added]):
            added.append(parent)
    if added:
        logger.info("Added as parents of interactions: %s.", listing(map(name_of, added)))
    return [parent for parent in wanted if parent in added] + terms


def _require_one_curve(terms: list[Term]) -> None:
    curves = [term for term in terms if any(each.function in _SIZES for each in term)]
    refuse_if_any(
        (
            f"{name_of(curve)} holds {name_of(term)}"
            for term in terms
            if (curve := covering(term, (each for each in curves if each != term)))
        ),
        "A polynomial or a spline holds its straight line already. Leave out one of each pair. To "
        "test a bend beside the slope, write the square, as in age,age:age.",
    )


def _expand(
    texts: Sequence[str], columns: Collection[str], aside: Collection[str]
) -> dict[Term, bool]:
    """Give each term that the texts stand for, once, and whether only a wildcard gave it."""
    spellings: dict[Term, Term] = {}
    found: dict[Term, bool] = {}
    unknown = []
    for text in texts:
        _refuse_star_product(text, columns)
        choices = _choices(text, columns, aside)
        if choices is None:
            unknown.append(_explain(text, columns))
            continue
        if (count := math.prod(map(len, choices))) > 2 * MOST_COLUMNS:
            raise BnspError(f"{text} makes {count:,} terms, and the limit is {MOST_COLUMNS}.")
        if len(choices) > _MOST_FACTORS:
            raise BnspError(f"{text} has over {_MOST_FACTORS} factors, which is the limit.")
        wild = count > 1 or (text not in columns and bool({"*", "?"} & set(text)))
        for term in itertools.product(*choices):
            if not (wild and len(columns_of([term])) < len(term)):
                term = spellings.setdefault(tuple(sorted(term)), term)
                found[term] = wild and found.get(term, True)
    refuse_if_any(unknown, "The participants table has no column")
    return found


def _choices(
    text: str, columns: Collection[str], aside: Collection[str]
) -> list[list[Factor]] | None:
    """Split a term at its colons, and give each factor's choices. A name may hold colons too."""
    if text == INTERCEPT and text not in columns:
        return []
    parts, choices = text.split(":", _MOST_COLONS), []
    while parts:
        for stop in range(len(parts), 0, -1):
            if factors := _factors(":".join(parts[:stop]).strip(), columns, aside):
                break
        else:
            return None
        choices.append(factors)
        del parts[:stop]
    return choices


def _factors(text: str, columns: Collection[str], aside: Collection[str] = ()) -> list[Factor]:
    def fitting(pattern: str) -> list[str]:
        if pattern in columns:
            return [pattern]
        return [name for name in columns if name not in aside and matches(name, pattern)]

    if (names := fitting(text)) or not (call := _CALL.fullmatch(text)):
        return list(map(Factor, names))
    function, size = call[1] or call[3], int(call[5] or 1)
    names, sizes = fitting((call[2] or call[4]).strip()), _SIZES.get(function, [1])
    if names and size not in sizes:
        raise BnspError(f"The number in {text} must be from {sizes[0]} to {sizes[-1]}.")
    return [Factor(name, function, size) for name in names]


def _refuse_star_product(text: str, columns: Collection[str]) -> None:
    """Refuse R's `dx*age`. As a wildcard it would find nothing, or a hand-made `dx_by_age`."""
    parts = [part.strip() for part in re.split(r"\*(?=.)", text)]
    if text in columns or not 1 < len(parts) <= _MOST_FACTORS:
        return
    # Only the last may be a wildcard itself, as in cocaine*snp*.
    if all(part != "*" and _factors(part, columns) for part in parts):
        raise BnspError(
            f"In {text!r}, * would be a wildcard. For both and their interaction, write "
            f"{','.join([*dict.fromkeys(parts), ':'.join(parts)])}"
        )


def _explain(text: str, columns: Collection[str]) -> str:
    parts = (part.strip() for part in text.split(":"))
    part = next((part for part in parts if not _factors(part, columns)), text)
    if call := _CALL.fullmatch(part):
        part = (call[2] or call[4]).strip()
    where = "" if part == text else f", in {text!r}"
    forms = f" Terms are like {_FORMS}, between commas." if set(part) & set("()+^~|/*") else ""
    return f"{part!r}{where}. {suggestion(part, columns)}{forms}"
