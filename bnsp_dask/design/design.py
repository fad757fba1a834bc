"""A fit's design: who is fitted and why the others are not, and their terms as numbers."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.design.attributes import PARTICIPANT_VARIABLES, SCAN_WEIGHT, CodingAttributes
from bnsp_dask.design.cells import checked_cells
from bnsp_dask.design.coding import (
    Coded,
    code_terms,
    code_with,
    require_independent,
)
from bnsp_dask.design.participants import Participants, table_fingerprint
from bnsp_dask.design.scans import Verdict, scans_to_leave_out
from bnsp_dask.errors import BnspError, listing, named, refuse_if_any
from bnsp_dask.io.names import select_columns
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.metadata import fingerprint

logger = logging.getLogger(__name__)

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
    scan_cautions: list[str]
    kept: Mask  # of the fitted subjects: those whose scans count in full, whatever they hold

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
        return fingerprint(
            table_fingerprint(self.table),
            self.left_out.to_dict(),
            self.variants,
            *self.table.index[self.kept],
        )

    @property
    def variables(self) -> dict[str, Any]:
        """The values of `PARTICIPANT_VARIABLES`."""
        values = self.left_out.index, self.left_out.index, self.left_out
        return {entry.path: each for entry, each in zip(PARTICIPANT_VARIABLES, values, strict=True)}

    def record_weights(self, draft: Draft, noise: Floats) -> int:
        """Store and list the weights that the scans' noise levels give. Counts those below one."""
        weights = pd.Series(noise**-2, self.table.index)
        draft.put({SCAN_WEIGHT.path: weights.reindex(self.left_out.index)})
        if len(less := weights[weights < 1].sort_values()):
            listed = listing((f"{who} ({weight:.2g})" for who, weight in less.items()), 20)
            logger.warning("Noisy scans weigh less (%d): %s.", len(less), listed)
        return len(less)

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
            "scan_cautions": self.scan_cautions,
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
    scans: Verdict | None = None,
    keep: Collection[str] = (),
) -> Design:
    """Choose the columns and the subjects who have them, code the columns, and check them.

    Names may hold wildcards. The adjustment must leave `least_dof` degrees of freedom. Subjects
    with bad `scans` are left out, but for those to `keep`.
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
    if scans is not None:
        reasons |= scans_to_leave_out(scans, table.loc[rows, columns], keep).to_dict()
        rows = ~table.index.isin(reasons)
    left_out = pd.Series([reasons.get(who, "") for who in table.index], table.index, object)
    source = {"changed_by": participants.source, "fingerprint": table_fingerprint(table)}
    table = checked_cells(
        table.loc[rows, columns],
        [*names, *adjust],
        lambda name: participants.is_measured(name) or name not in used,
    )
    variants = {
        name: participants.variants[name] | {"imputed": int(table[name].isna().sum())}
        for name in used
        if name in participants.variants
    }
    coded, adjustment = code_terms(table, names), code_terms(table, adjust)
    _check_size(len(table), coded, adjustment, least_dof)
    require_independent(adjustment, coded.by_term(coded.matrix))
    # Other columns may be private, and a result is made to be shared.
    cautions = [] if scans is None else scans.cautions(columns)
    return Design(
        rows,
        table,
        left_out,
        coded,
        adjustment,
        response,
        groups,
        variants,
        source,
        cautions,
        table.index.isin(keep),
    )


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
    # The fit knows its levels, and whether it took a site's number for one.
    slopes = [term for term in terms if term not in fit.levels]
    cells = checked_cells(
        table.loc[complete, terms],
        (),
        lambda name: participants.is_measured(name) or name not in slopes,
    )
    matrix[complete] = code_with(cells, terms, fit.levels, fit.adjustment_means).matrix
    return matrix
