"""Which scans are grossly unlike the rest, judged by the quality measures of their cohort.

A scan is gross on a measure if it is past both a fixed limit and `_SDS` robust standard deviations
of the cohort. It is spared if it is usual for a site or group that differs as a whole.
"""

import logging
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from bnsp_dask.design.cells import names_sites
from bnsp_dask.design.robust import robust_sd
from bnsp_dask.errors import Note, listing, named
from bnsp_dask.io.columns import as_levels

logger = logging.getLogger(__name__)

EMPTY, DUPLICATE = "an empty scan", "a duplicated scan"
_SDS = 6
_LEAST_SCANS, _LEAST_IN_A_GROUP, _LEAST_AT_A_SITE = 5, 3, 2
_MOST_ACCIDENTS = 0.1  # a share of the scans; more that are gross are a group with no name
_LEAST_LIKENESS = 0.3  # where scans are less alike than this, likeness tells nothing


class _Rule(NamedTuple):
    reason: str  # after "left out with"
    limit: float  # on the score, less the usual one
    sign: int  # of the gross side; 0 for both


_RULES = {
    "coverage": _Rule("a scan that is mostly gaps", 0.5, -1),
    "scale": _Rule("a scan on another scale", np.log(4), 0),
    "noise": _Rule("a scan far from the others", np.log(5), 1),
    "likeness": _Rule("a scan of another pattern", 0.5, -1),
}
SCAN_REASONS = (EMPTY, DUPLICATE, *(rule.reason for rule in _RULES.values()))


class Group(NamedTuple):
    """Scans that differ together on a measure."""

    measure: str
    column: str | None = None  # that sets them apart
    levels: str = ""

    def caution(self, may_name_it: bool) -> str:
        if self.column is None:
            return (
                f"Many scans differ grossly from the others in {self.measure}. They are too many "
                "to be accidents, and are kept, but no column sets them apart. Look at them with "
                "bnsp report, and put what they share in the model."
            )
        differ = f"differ as a group in {self.measure}, and are kept"
        if not may_name_it:
            return f"Some scans {differ}. Put the column that bnsp info names in the model."
        return f"The scans with {self.column} {self.levels} {differ}. Were they processed alike?"


class Verdict(NamedTuple):
    """What the measures say of each scan."""

    severity: pd.Series  # of its worst measure: 0 is typical, and above 1 is gross
    reasons: pd.Series  # why a fit leaves it out, or nothing
    copies: pd.Series  # for each of a set of duplicates, the set's first id
    groups: list[Group]  # that differ grossly, and are kept

    def cautions(self, columns: Collection[str]) -> list[str]:
        """Word a caution for each group, naming its column only if that is one of these."""
        return list(dict.fromkeys(group.caution(group.column in columns) for group in self.groups))


def judge_scans(
    quality: pd.DataFrame, table: pd.DataFrame, zeros_are_values: bool = False
) -> Verdict:
    """Judge a cohort's scans. The table's columns with few values say which form groups.

    Coverage counts zeros as gaps, so it is passed over if they are all values.
    """
    reasons = pd.Series("", quality.index, object)
    groups: list[Group] = []
    if not zeros_are_values:
        reasons[quality["coverage"] == 0] = EMPTY
    worst = (reasons != "").astype(float)
    scores = _scores(quality[reasons == ""])
    for measure in _RULES if len(scores) >= _LEAST_SCANS else ():
        if scores[measure].isna().all() or (zeros_are_values and measure == "coverage"):
            continue
        severity, gross, spared = _judge_measure(measure, scores[measure], table.loc[scores.index])
        new = gross.index[gross & (reasons[gross.index] == "")]
        if measure != "coverage" and len(new) > max(_MOST_ACCIDENTS * len(scores), 3):
            spared.append(Group(measure))
        else:
            reasons[new] = _RULES[measure].reason
        worst, groups = np.fmax(worst, severity.reindex(worst.index)), groups + spared
    copies = quality["duplicate_of"][(quality["duplicate_of"] != "") & (reasons == "")]
    return Verdict(worst.where(reasons != "", worst.clip(upper=1)), reasons, copies, groups)


def _judge_measure(
    measure: str, score: pd.Series, table: pd.DataFrame
) -> tuple[pd.Series, pd.Series, list[Group]]:
    """Give each scan's severity, whether it is gross, and the groups that are spared."""
    rule, found = _RULES[measure], []
    limit = rule.limit if measure == "coverage" else max(rule.limit, _SDS * robust_sd(score))

    def severity_of(difference: pd.Series) -> pd.Series:
        return (difference * rule.sign if rule.sign else difference.abs()) / limit

    severity = severity_of(score - score.median())
    gross = severity > 1
    for name, groups in _groupings(table, severity > 0.5) if gross.any() else ():
        usual = score.groupby(groups).transform("median")
        apart = severity_of(usual - score.median()) > 0.5
        if (spared := gross & apart & (severity_of(score - usual) <= 1)).any():
            gross &= ~spared
            found.append(Group(measure, name, listing(sorted(set(groups[spared])))))
    return severity, gross, found


def _scores(quality: pd.DataFrame) -> pd.DataFrame:
    """Put the measures on scales where a difference means the same at any level."""
    usual = quality["likeness"].dropna().quantile(0.5)
    return np.log(quality[["scale", "noise"]].clip(lower=1e-12)).assign(
        coverage=quality["coverage"],
        likeness=quality["likeness"] / usual if usual > _LEAST_LIKENESS else np.nan,
    )


def _groupings(table: pd.DataFrame, unusual: pd.Series) -> Iterator[tuple[str, pd.Series]]:
    """Give the columns, as text, in which some level belongs mostly to unusual scans."""
    for name, column in table.items():
        is_site, sizes, among = (
            names_sites(name),
            column.value_counts(),
            column[unusual].value_counts(),
        )
        among = among[among >= (_LEAST_AT_A_SITE if is_site else _LEAST_IN_A_GROUP)]
        levels = among.index[2 * among >= sizes[among.index]]
        if len(levels) and len(sizes) <= max(min(len(table) / (2 if is_site else 5), 200), 3):
            yield name, as_levels(column).astype(object).where(column.isin(levels))


def scans_to_leave_out(verdict: Verdict, used: pd.DataFrame, keep: Collection[str]) -> pd.Series:
    """Give the reason for each bad scan among the subjects in `used`, which has a fit's columns.

    Of duplicates, one stays if their rows agree. If not, nothing tells whose scan it is.
    """
    reasons = verdict.reasons[used.index].copy()
    copies = verdict.copies[verdict.copies.index.isin(used.index)]
    for _, same in copies.groupby(copies):
        agree = len(used.loc[same.index].drop_duplicates()) == 1
        if len(same) > 1:
            reasons[same.index[1:] if agree else same.index] = DUPLICATE
    reasons = reasons[(reasons != "") & ~reasons.index.isin(keep)]
    for reason, same in reasons.groupby(reasons):
        who = f"Left out for {reason} ({len(same)}): {listing(same.index, 50)}."
        logger.warning(
            Note(f"{who} See bnsp report on the cohort; {named('keep')} overrides this.")
        )
    return reasons
