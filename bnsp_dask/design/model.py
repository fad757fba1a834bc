"""A formula's terms as checked columns of numbers, for the subjects in a fit."""

import logging
import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from bnsp_dask.design.coding import (
    Coded,
    Coding,
    code_with,
    learn_coding,
    redundant_columns,
    require_independent,
)
from bnsp_dask.design.participants import Participants
from bnsp_dask.design.products import centre_products
from bnsp_dask.design.terms import (
    MOST_COLUMNS,
    Factor,
    Formula,
    Term,
    columns_of,
    covering,
    lower_orders,
    name_of,
)
from bnsp_dask.errors import BnspError, listing, refuse_if_any

logger = logging.getLogger(__name__)


class Model(NamedTuple):
    """The fields of `Design` that have these names."""

    terms: Coded
    parents: dict[str, list[str]]
    adjustment: Coded
    adjust: list[Term]


def code_model(
    table: pd.DataFrame, formula: Formula, participants: Participants, least_dof: int
) -> Model:
    """Code the terms and the adjustment, and refuse what the subjects in the table cannot show."""
    adjust = varying(table, formula.adjust)
    dropped = [term for term in formula.adjust if term not in adjust]
    # An adjustment may well be constant in a subgroup. In the whole cohort, it is a mistake.
    constant = [name for name in columns_of(formula.terms) if table[name].nunique() < 2]
    constant += [name for name in columns_of(dropped) if participants.table[name].nunique() < 2]
    if constant:
        raise BnspError(f"Every subject has the same value of {listing(dict.fromkeys(constant))}.")
    if dropped:
        names = listing(map(name_of, dropped))
        logger.warning("Constant among the fitted subjects, and so not adjusted for: %s.", names)
    coding, fixed = learn_coding(table, formula.terms), learn_coding(table, adjust)
    _check_size(len(table), coding, fixed, least_dof)
    terms, adjustment = code_with(table, coding), code_with(table, fixed)
    parents = _parents(formula.terms)
    if lost := _inestimable(formula, terms, adjustment, parents):
        terms = code_with(table, {name: coding[name] for name in coding if name not in lost})
        parents = {name: parents[name] for name in parents if name not in lost}
    if formula.terms:
        plain = {term[0] for term in (*formula.terms, *adjust) if len(term) == 1}
        numeric = table.select_dtypes("number").columns.difference(list(participants.variants))
        candidates = [x for x in participants.table if x in numeric and Factor(x) in plain]
        terms, made = centre_products(terms, adjustment, candidates, participants.is_measured)
        parents = _with_ancestors(parents, made, terms)
    others = {name: block for name, block in terms.blocks.items() if terms.coding[name]}
    require_independent(adjustment, others)
    return Model(terms, parents, adjustment, adjust)


def varying(table: pd.DataFrame, terms: list[Term]) -> list[Term]:
    """Keep the terms none of whose columns is constant."""
    return [term for term in terms if all(table[each.column].nunique() > 1 for each in term)]


def _parents(terms: list[Term]) -> dict[str, list[str]]:
    """Give the other terms that each interaction needs. What is adjusted for is always there."""
    found = {
        name_of(term): [covering(part, terms) for part in lower_orders(term)]
        for term in terms
        if len(term) > 1
    }
    return {name: [name_of(each) for each in found[name] if each] for name in found}


def _with_ancestors(
    parents: dict[str, list[str]], made: dict[str, list[str]], terms: Coded
) -> dict[str, list[str]]:
    """Add the hand-made products, and give each interaction its parents' parents too."""
    direct = parents | made

    def ancestors(name: str) -> set[str]:
        return set(direct.get(name, ())).union(*map(ancestors, direct.get(name, ())))

    found = {name: ancestors(name) for name in direct}
    return {name: [each for each in terms.widths if each in found[name]] for name in direct}


def _inestimable(
    formula: Formula, terms: Coded, adjustment: Coded, parents: dict[str, list[str]]
) -> set[str]:
    """Find the interactions that their parents determine. Only a wildcard's are passed over."""
    blocks, lost = terms.blocks, set()
    for name, needed in parents.items():
        before = np.hstack([adjustment.matrix, *(blocks[each] for each in needed)])
        redundant = redundant_columns(np.hstack([before, blocks[name]]))
        if max(redundant, default=-1) >= before.shape[1]:
            lost.add(name)
    lost |= {name for name, needed in parents.items() if lost & set(needed)}
    cause = "Some combination of their levels has no subjects, or too few different values"
    if refused := sorted(lost - set(map(name_of, formula.from_wildcards))):
        raise BnspError(f"These interactions cannot be estimated: {listing(refused)}. {cause}.")
    if lost and lost == set(blocks):
        raise BnspError(f"None of the interactions can be estimated. {cause}.")
    if lost:
        logger.warning("These interactions are left out: %s. %s.", listing(sorted(lost)), cause)
    return lost


def _check_size(subjects: int, terms: Coding, adjustment: Coding, least_dof: int) -> None:
    widths, fixed = (
        {name: math.prod(len(basis.means) for basis in bases) for name, bases in coding.items()}
        for coding in (terms, adjustment)
    )
    columns = sum(fixed.values())
    if subjects < (needed := 1 + columns + least_dof):
        raise BnspError(
            f"Too few subjects: there are {subjects}, and with {columns} adjustment columns the "
            f"model needs {needed}."
        )
    room = subjects - columns - least_dof
    refuse_if_any(
        (f"{term} has {width + 1}" for term, width in widths.items() if width > room),
        f"Some terms have too many levels for {subjects} subjects:",
    )
    if (count := sum(widths.values())) > MOST_COLUMNS:
        raise BnspError(f"The terms make {count} columns, and the limit is {MOST_COLUMNS}.")
