"""A fit's design: who is fitted and why the others are not, and their terms as numbers."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.design.attributes import PARTICIPANT_VARIABLES, CodingAttributes
from bnsp_dask.design.coding import (
    Coded,
    code_terms,
    code_with,
    require_independent,
    select_columns,
)
from bnsp_dask.design.participants import Participants, table_fingerprint
from bnsp_dask.errors import BnspError, listing, named, refuse_if_any
from bnsp_dask.storage.metadata import fingerprint

MOST_COLUMNS = 1000


class Design(NamedTuple):
    rows: Mask  # over the cohort's subjects
    table: pd.DataFrame  # those rows of the columns in use
    left_out: pd.Series  # for each of the cohort's subjects, the reason, or nothing
    terms: Coded
    adjustment: Coded
    response: str | None  # a column of the table
    grouped_by: str | None  # a column whose equal values mark subjects who are not independent
    variants: dict[str, dict[str, Any]]  # of those in use: alleles, coding and imputed calls
    participants_table: dict[str, Any]  # which one it was made from

    @property
    def subjects(self) -> int:
        return len(self.table)

    @property
    def groups(self) -> Integers:
        """A number for each subject, which dependent subjects share."""
        labels = self.table.index if self.grouped_by is None else self.table[self.grouped_by]
        return pd.factorize(labels, sort=True)[0]

    @property
    def fingerprint(self) -> str:
        """A digest of all that it took from the participants, and of no other column."""
        return fingerprint(table_fingerprint(self.table), self.left_out.to_dict(), self.variants)

    @property
    def variables(self) -> dict[str, Any]:
        """The values of `PARTICIPANT_VARIABLES`."""
        values = self.left_out.index, self.left_out.index, self.left_out
        return {entry.path: each for entry, each in zip(PARTICIPANT_VARIABLES, values, strict=True)}

    @property
    def attributes(self) -> dict[str, Any]:
        """The fields of `DesignAttributes`."""
        return {
            "subjects_used": self.subjects,
            "left_out": dict(Counter(filter(None, self.left_out))),
            "participants_table": self.participants_table,
            "adjusted_for": list(self.adjustment.widths),
            "reference_levels": self.terms.reference_levels | self.adjustment.reference_levels,
            "variants": self.variants,
        }

    @property
    def coding_attributes(self) -> dict[str, Any]:
        """The fields of `CodingAttributes`."""
        means = self.adjustment.matrix.mean(axis=0).tolist()
        return self.attributes | {"levels": self.adjustment.levels, "adjustment_means": means}


def make_design(
    participants: Participants,
    *,
    adjust: Sequence[str],
    least_dof: int,
    terms: Sequence[str] = (),
    response: str | None = None,
    groups: str | None = None,
) -> Design:
    """Choose the columns and the subjects who have them, code the columns, and check them.

    Names may hold wildcards. The adjustment must leave `least_dof` degrees of freedom.
    """
    table = participants.table
    response, groups = _select_one(table, response), _select_one(table, groups)
    names, adjust = select_columns(table, terms), select_columns(table, adjust)
    names = [name for name in names if name not in adjust]  # a wildcard passes over those
    if (both := [name for name in adjust if name in terms]) or (terms and not names):
        raise BnspError(f"{listing(both or adjust)} cannot be both a term and adjusted for.")
    used = [*filter(None, [response]), *names, *adjust]
    columns = list(dict.fromkeys([*used, *filter(None, [groups])]))
    rows, reasons = participants.complete(columns, response)
    left_out = pd.Series([reasons.get(who, "") for who in table.index], table.index, object)
    source = {"changed_by": participants.source, "fingerprint": table_fingerprint(table)}
    table = table.loc[rows, columns]
    variants = {
        name: participants.variants[name] | {"imputed": int(table[name].isna().sum())}
        for name in used
        if name in participants.variants
    }
    coded, adjustment = code_terms(table, names), code_terms(table, adjust)
    _check_size(len(table), coded, adjustment, least_dof)
    require_independent(adjustment, coded.by_term(coded.matrix))
    return Design(rows, table, left_out, coded, adjustment, response, groups, variants, source)


def _select_one(table: pd.DataFrame, pattern: str | None) -> str | None:
    if pattern is None:
        return None
    name, *others = select_columns(table, [pattern])
    if others:
        raise BnspError(f"{pattern!r} must be one column, not {listing([name, *others])}.")
    return name


def _check_size(subjects: int, terms: Coded, adjustment: Coded, least_dof: int) -> None:
    columns = len(adjustment.coefficients)
    if subjects < (needed := 1 + columns + least_dof):
        raise BnspError(
            f"Too few subjects: there are {subjects}, and with {columns} adjustment columns the "
            f"model needs {needed}."
        )
    room = subjects - columns - least_dof
    refuse_if_any(
        (f"{term} has {width + 1}" for term, width in terms.widths.items() if width > room),
        f"Some terms have too many levels for {subjects} subjects:",
    )
    if (count := len(terms.coefficients)) > MOST_COLUMNS:
        raise BnspError(f"The terms make {count} columns, and the limit is {MOST_COLUMNS}.")


def code_new_subjects(participants: Participants, fit: CodingAttributes) -> Floats:
    """Code a cohort's adjustment as an earlier fit did. A subject who lacks some gets NaN."""
    table, terms = participants.table, fit.adjusted_for
    if lacking := [term for term in terms if term not in table]:
        raise BnspError(f"The fit adjusts for {listing(lacking)}, which the cohort's table lacks.")
    for name in fit.variants.keys() & set(terms):
        fitted, given = fit.variants[name], participants.variants.get(name, {})
        if any(fitted[key] != given.get(key) for key in ("counted", "coding")):
            variants = named("variants", f"{name}={fitted['counted']}")
            raise BnspError(
                f"The fit's {name} is coded otherwise. Ingest the cohort with {variants}."
            )
    complete, _ = participants.complete(terms)
    matrix = np.full((len(table), len(fit.adjustment_means)), np.nan)
    matrix[complete] = code_with(table[complete], terms, fit.levels, fit.adjustment_means).matrix
    return matrix
