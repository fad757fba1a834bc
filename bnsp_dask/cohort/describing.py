"""A cohort as `bnsp info` describes it."""

import pandas as pd

from bnsp_dask.cohort.participants import read_participants
from bnsp_dask.cohort.quality import read_quality
from bnsp_dask.design.attributes import describe_subjects, without_ids
from bnsp_dask.design.scans import DUPLICATE, judge_scans
from bnsp_dask.errors import listing, plural
from bnsp_dask.io.columns import holds_numbers, unread_cells
from bnsp_dask.io.ids import person_of
from bnsp_dask.io.levels import levels_of
from bnsp_dask.io.sessions import has_sessions
from bnsp_dask.spaces import space_of
from bnsp_dask.storage.opening import Published

_MOST_SCANS, _MOST_COLUMNS = 10, 30
NOTABLE = 0.5  # a severity: halfway to being left out


def describe_cohort(store: Published) -> dict[str, str]:
    cohort, table = store.dataset(), read_participants(store)
    space, (scans, cautions) = space_of(cohort), ranked_scans(store, table)
    lines = describe_subjects(
        len(table), without_ids(cohort.attrs)["left_out"], cohort.attrs["variants"]
    )
    if has_sessions(table.index):
        lines["Subjects"] = scans_and_people(table.index)
    lines |= space.describe(cohort)
    lines["Scans"] = " ".join([summarise_scans(scans), *cautions])
    ranges = scans[["scale", "noise", "likeness", "coverage"]].agg(["min", "max"]).dropna(axis=1)
    lines["Their quality"] = listing(
        f"{name} {a:.3g} to {b:.3g}" for name, (a, b) in ranges.items()
    )
    shown = scans[(scans["severity"] > NOTABLE) | (scans["gaps"] > 0)][:_MOST_SCANS]
    lines |= {f"Scan {who}": describe_scan(scan, space.unit) for who, scan in shown.iterrows()}
    lines |= {f"Column {name}": words for name, words in columns_in_words(table).items()}
    return lines | {"More columns": listing(table.columns[_MOST_COLUMNS:])}


def scans_and_people(scans: pd.Index) -> str:
    people = len(set(map(person_of, scans)))
    return (
        f"{len(scans):,} {'scan' if len(scans) == 1 else 'scans'} of "
        f"{people:,} {'person' if people == 1 else 'people'}"
    )


def ranked_scans(store: Published, table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Give the scans' measures with their `severity` and `verdict`, worst first, and cautions."""
    quality = read_quality(store)
    judged = judge_scans(quality, table)
    severity, reasons, copies, _ = judged
    verdict = reasons.copy()
    for _, same in copies.groupby(copies):
        verdict[same.index] = f"{DUPLICATE} ({listing(same.index, 4)})"
    scans = quality.assign(
        severity=severity.mask(verdict != "", severity.clip(lower=1)), verdict=verdict
    )
    return scans.sort_values("severity", ascending=False, kind="stable"), judged.cautions(
        table.columns
    )


def summarise_scans(scans: pd.DataFrame) -> str:
    reasons = scans["verdict"].str.partition(" (")[0].value_counts().drop("", errors="ignore")
    causes = listing(f"{count:,} with {reason}" for reason, count in reasons.items())
    incomplete = ((scans["gaps"] > 0) & (scans["verdict"] == "")).sum()
    gaps = f" Fitted with gaps: {incomplete:,}." if incomplete else ""
    return f"Of {len(scans):,}, fits leave out {causes or 'none'}.{gaps}"


def describe_scan(scan: pd.Series, unit: str) -> str:
    parts = [
        f"{name} {scan[name]:.3g}"
        for name in ("scale", "noise", "likeness")
        if pd.notna(scan[name])
    ]
    if scan["gaps"]:
        parts.insert(
            0, f"lacks {scan['gaps']:,.0f} of {scan['gaps'] + scan['points']:,.0f} {plural(unit)}"
        )
    return (f"LEFT OUT for {scan['verdict']}: " if scan["verdict"] else "") + ", ".join(parts)


def columns_in_words(table: pd.DataFrame) -> dict[str, str]:
    return {name: _column(table[name]) for name in table.columns[:_MOST_COLUMNS]}


def _column(column: pd.Series) -> str:
    notes = f"; {count} missing" if (count := column.isna().sum()) else ""
    if len(unread := unread_cells(column)):
        notes += f"; {len(unread)} UNREAD, such as {unread.iloc[0]!r} for {unread.index[0]}"
    if holds_numbers(column):
        numbers = column.drop(unread.index).astype(float)
        return f"numeric, {numbers.min():g} to {numbers.max():g}{notes}"
    counts = column.value_counts()
    levels = (f"{level} ({counts[level]})" for level in levels_of(column))
    return f"categorical: {listing(levels, 6)}{notes}"
