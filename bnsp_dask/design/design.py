"""A fit's design: who is fitted and why the others are not, and their terms as numbers."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from bnsp_dask.arrays import Floats, Mask
from bnsp_dask.design.attributes import PARTICIPANT_VARIABLES, SCAN_WEIGHT
from bnsp_dask.design.cells import checked_cells
from bnsp_dask.design.coding import Coded
from bnsp_dask.design.dependence import NO_GROUPS, Nesting, names_families, nesting_of
from bnsp_dask.design.model import code_model
from bnsp_dask.design.participants import Participants, table_fingerprint
from bnsp_dask.design.products import unlisted_factors
from bnsp_dask.design.scans import Verdict
from bnsp_dask.design.subgroups import reasons_to_leave_out
from bnsp_dask.design.terms import INTERCEPT, Factor, Term, columns_of, read_formula
from bnsp_dask.errors import BnspError, Note, listing, named, suggestion
from bnsp_dask.io.columns import as_levels
from bnsp_dask.io.ids import person_of
from bnsp_dask.io.levels import in_order, levels_of
from bnsp_dask.io.names import select_columns
from bnsp_dask.options import DesignSettings
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.metadata import fingerprint

logger = logging.getLogger(__name__)

ALL_VARIANTS = "variants"


class Design(NamedTuple):
    rows: Mask  # over the cohort's subjects
    table: pd.DataFrame  # those rows of the columns in use
    left_out: pd.Series  # for each of the cohort's subjects, the reason, or nothing
    terms: Coded
    parents: dict[str, list[str]]  # for each interaction, the other terms that it needs
    adjustment: Coded
    adjust: list[Term]  # from which a fold learns a coding of its own
    response: str | None  # a column of the table
    grouped_by: str | None  # a column whose equal values mark a family
    nesting: Nesting
    variants: dict[str, dict[str, Any]]  # of those in use: alleles, coding and imputed calls
    participants_table: dict[str, Any]  # which one it was made from
    scan_cautions: list[str]
    kept: Mask  # of the fitted subjects: those whose scans count in full, whatever they hold

    @property
    def subjects(self) -> int:
        return len(self.table)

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
        values = self.left_out.index, self.left_out.index.map(person_of), self.left_out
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
            "people": self.nesting.people,
            "grouped_by": self.grouped_by,
            "groups": self.nesting.families,
            "left_out": dict(Counter(filter(None, self.left_out))),
            "participants_table": self.participants_table,
            "adjusted_for": list(self.adjustment.widths),
            "reference_levels": self.terms.reference_levels | self.adjustment.reference_levels,
            "coding": self.terms.coding | self.adjustment.coding,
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
    settings: DesignSettings,
    *,
    least_dof: int,
    terms: Sequence[str] = (),
    response: str | None = None,
    unwanted: Mapping[str, str] = {},
    scans: Verdict | None = None,
    keep: Collection[str] = (),
) -> Design:
    """Choose the columns and the subjects who have them, code the columns, and check them.

    The adjustment must leave `least_dof` degrees of freedom. `unwanted` gives the reason for each
    subject whom the user left out. So are those with bad `scans`, but for those to `keep`.
    """
    whole, names = participants.table, participants.names
    response, groups = _select_one(names, response), _choose_groups(participants, settings.groups)
    if INTERCEPT in whole and whole[INTERCEPT].nunique() < 2:  # a design matrix's column of ones
        names.remove(INTERCEPT)
    terms, adjust = (_with_variants(each, participants) for each in (terms, settings.adjust))
    formula = read_formula(names, terms, adjust, aside={groups} if groups else ())
    used = list(dict.fromkeys([*filter(None, [response]), *formula.columns]))
    columns = list(dict.fromkeys([*used, *filter(None, [groups])]))
    # Someone with no family id has no known relatives. Someone with no site is not a site.
    needed = used if groups and names_families(groups) else columns
    left_out = reasons_to_leave_out(
        participants, needed, response, settings.where, unwanted, scans, keep
    )
    rows = (left_out == "").to_numpy()
    table = checked_cells(
        whole.loc[rows, columns],
        formula.columns,
        lambda name: participants.is_measured(name) or name not in used,
    )
    table = _with_references(table, settings.reference, used)
    if formula.terms and (factors := unlisted_factors(table, formula, whole[rows], participants)):
        logger.warning("Added as factors of products among the terms: %s.", listing(factors))
        formula = formula._replace(terms=[*((Factor(name),) for name in factors), *formula.terms])
        table = table.join(checked_cells(whole.loc[rows, factors], (), participants.is_measured))
        used, columns = [*used, *factors], [*columns, *factors]
    model = code_model(table, formula, participants, least_dof)
    nesting = nesting_of(table, groups)
    if groups and nesting.has_relatives and settings.groups is None:
        note = f"Scans that share a {groups} are taken as dependent ({nesting.families:,} groups)."
        logger.info(Note(f"{note} If they are not, pass {named('groups', NO_GROUPS)}."))
    in_model = {response, *columns_of([*formula.terms, *model.adjust])}
    return Design(
        rows=rows,
        table=table,
        left_out=left_out,
        **model._asdict(),
        response=response,
        grouped_by=groups,
        nesting=nesting,
        variants={
            name: participants.variants[name] | {"imputed": int(table[name].isna().sum())}
            for name in used
            if name in participants.variants and name in in_model
        },
        participants_table={
            "changed_by": participants.source,
            "fingerprint": table_fingerprint(whole),
        },
        # Other columns may be private, and a result is made to be shared.
        scan_cautions=[] if scans is None else scans.cautions(columns),
        kept=table.index.isin(keep),
    )


def _with_variants(terms: Sequence[str], participants: Participants) -> Sequence[str]:
    """Put all the variants in place of the word for them, unless a column has that name."""
    if not participants.variants or ALL_VARIANTS in participants.names:
        return terms
    return [
        x for term in terms for x in (participants.variants if term == ALL_VARIANTS else [term])
    ]


def _select_one(names: Collection[str], pattern: str | None) -> str | None:
    if pattern is None:
        return None
    name, *others = select_columns(names, [pattern])
    if others:
        raise BnspError(f"{pattern!r} must be one column, not {listing([name, *others])}.")
    return name


def _choose_groups(participants: Participants, asked: str | None) -> str | None:
    """Find the column of families: the one that is asked for, or else one with the usual name."""
    table = participants.table
    if asked is None:
        return next((x for x in table if names_families(x) and table[x].nunique() > 1), None)
    # People are dependent in any case, so asking for them adds nothing.
    if asked not in table and asked.casefold() in (NO_GROUPS, "participant_id"):
        return None
    return _select_one(participants.names, asked)


def _with_references(table: pd.DataFrame, wanted: Sequence[str], used: list[str]) -> pd.DataFrame:
    """Put a level first in each column that is named, as in `dx=control`."""
    chosen: dict[str, str] = {}
    for text in wanted:
        name, _, level = (part.strip() for part in text.partition("="))
        if not level or chosen.setdefault(name, level) != level:
            raise BnspError(f"{named('reference')} takes one level for a column, as in dx=control.")
        if name not in used:
            raise BnspError(
                f"{named('reference')} names {name!r}, which is no column of the model. "
                f"{suggestion(name, used)}"
            )
        if pd.api.types.is_numeric_dtype(table[name]) and table[name].nunique() > 2:
            raise BnspError(
                f"{name} is numeric, and has no reference level. If its numbers are codes, pass "
                f"{named('categorical', name)}."
            )
        column = as_levels(table[name])
        if level not in (levels := levels_of(column)):
            raise BnspError(
                f"No fitted subject has the {name} {level!r}, so it cannot be the "
                f"{named('reference')}. {suggestion(level, levels)}"
            )
        table = table.assign(**{name: in_order(column, list(dict.fromkeys([level, *levels])))})
    return table
