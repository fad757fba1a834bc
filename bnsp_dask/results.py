"""Describing, exporting and reporting any store, through its analysis's own modules."""

import warnings
from collections.abc import Mapping
from typing import Any

import pandas as pd
import xarray as xr

from bnsp_dask.analysis import ResultAttributes
from bnsp_dask.cohort.describing import describe_cohort
from bnsp_dask.commands import EXPORT, INFO, REPORT
from bnsp_dask.design.attributes import DesignAttributes, who_was_left_out, without_ids
from bnsp_dask.errors import StatisticalWarning
from bnsp_dask.io.sessions import with_people
from bnsp_dask.options import documented
from bnsp_dask.presentation.export import write_export
from bnsp_dask.registry import analysis_of
from bnsp_dask.storage.access import write_file
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.storage.metadata import WORK, read_attributes
from bnsp_dask.storage.opening import Published, StoreLike, open_whole, store_behind
from bnsp_dask.storage.variables import is_cohort


@documented(INFO)
def info(store: StoreLike) -> dict[str, str]:
    """Describe a store, or the progress of an unfinished one.

    Parameters
    ----------
    {parameters}

    Returns
    -------
    dict
        The lines that ``bnsp info`` prints, by heading.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> bnsp.info("bnsp-demo/network.zarr")["Response"]
    'memory'
    """
    INFO.check(locals())
    if not isinstance(store, xr.Dataset):
        location = Location.of(store)
        if read_attributes(location) is None and (identity := read_attributes(location / WORK)):
            return _progress(Draft(location, identity["kind"], identity["fingerprint"]))
    published = open_whole(store)
    dataset, location = published.dataset(), published.location
    kind = dataset.attrs["kind"]
    lines = {"Store": f"{location} ({kind}, format {dataset.attrs['format_version']})"}
    if is_cohort(kind):
        lines |= describe_cohort(published)
    else:
        lines |= analysis_of(kind).load("tables").describe(dataset)
    return {heading: text for heading, text in lines.items() if text}


def _progress(draft: Draft) -> dict[str, str]:
    lines = {"Store": f"{draft.location} ({draft.kind}, unfinished: run its command to resume)"}
    for stage, count in draft.stages().items():
        lines[stage] = f"{len(draft.flagged(stage) & set(range(count)))} of {count} tasks"
    return lines


@documented(EXPORT)
def export(
    result: StoreLike, out: PathLike, *, name_participants: bool = False, overwrite: bool = False
) -> list[str]:
    """Write a result's maps and tables into a folder.

    An earlier export is replaced whole or not at all, and never if a file of it was changed.

    Parameters
    ----------
    {parameters}

    Returns
    -------
    list of str
        The paths of the files.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> files = bnsp.export("bnsp-demo/network.zarr", "network-tables")
    >>> any(path.endswith("edges.tsv") for path in files)
    True
    """
    *_, options = EXPORT.check(locals()).values()
    store = open_whole(result)
    dataset, analysis = store.dataset(), analysis_of(store.attributes["kind"])
    files = dict(analysis.load("tables").export_files(dataset))
    if variants := dataset.attrs.get("variants"):
        files["variants.tsv"] = pd.DataFrame(variants).T.rename_axis("variant").reset_index()
    if options.name_participants and (reasons := who_was_left_out(store)) is not None:
        listed = reasons.rename_axis("subject").reset_index(name="reason")
        files["left_out.tsv"] = with_people(listed, "subject")
    paths = write_export(
        Location.of(out), files, without_ids(dataset.attrs), store.location, options.overwrite
    )
    analysis.attributes(dataset).warn_unless_converged()
    return paths


@documented(REPORT)
def report(
    result: StoreLike, out: PathLike, *, name_participants: bool = False, overwrite: bool = False
) -> None:
    """Write a result or a cohort as one HTML file that needs no other file, and no network.

    `result` is a whole store, or what ``.bnsp.with_fdr`` made of one. Of a cohort, the page
    shows the quality of its scans, and so always names them.

    Parameters
    ----------
    {parameters}

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> bnsp.report("bnsp-demo/network.zarr", "network.html")
    """
    (options,) = REPORT.check(locals()).values()
    from bnsp_dask.presentation import cohort, page, subjects  # matplotlib is slow to import

    (store, dataset), place = _whole(result), Location.of(out)
    naming = options.name_participants
    if is_cohort(kind := dataset.attrs["kind"]):
        attributes = ResultAttributes(**dataset.attrs, converged=True, convergence_faults=[])
        page.require_replaceable(place, attributes, options.overwrite)
        (content, cautions), naming = cohort.content(store), True
    else:
        attributes = analysis_of(kind).attributes(dataset)
        page.require_replaceable(place, attributes, options.overwrite)
        content = analysis_of(kind).load("report").content(dataset)
        cautions = attributes.list_cautions(dataset)
    if isinstance(attributes, DesignAttributes):
        named = who_was_left_out(store) if naming else None
        content.sections.append(subjects.left_out_section(attributes, named))
    made = page.render(content, attributes, cautions, naming)
    page.require_replaceable(place, attributes, options.overwrite)  # drawing takes a while
    write_file(place, made, [store.location], personal=naming)
    attributes.warn_unless_converged()


def _whole(result: StoreLike) -> tuple[Published, xr.Dataset]:
    """Open a result, and refuse a part of one, which would be reported as if it were all."""
    if isinstance(result, xr.Dataset) and "fitted_fdr" in result.attrs:
        store, fdr = store_behind(result), result.attrs["settings"]["fdr"]
        with warnings.catch_warnings(action="ignore", category=StatisticalWarning):  # given once
            if result.identical(store.dataset().bnsp.with_fdr(fdr)):
                return store, result
    store = open_whole(result)
    return store, store.dataset()


def show_lines(lines: Mapping[str, str], arguments: Any = None) -> str:
    """Lay out what `info` gives, for a terminal."""
    width = min(max(map(len, lines)), 32)
    return "\n".join(f"{heading:<{width}}  {text}" for heading, text in lines.items())


def show_store(made: xr.Dataset | dict[str, xr.Dataset], arguments: Any = None) -> str:
    stores = made.values() if isinstance(made, dict) else [made]
    return "\n\n".join(show_lines(info(store.encoding["source"])) for store in stores)


def show_files(paths: list[str] | None, arguments: Mapping[str, Any]) -> str:
    return f"Wrote {f'{len(paths)} files to ' if paths else ''}{arguments['out']}."
