"""Opening a result, and writing its page."""

from collections.abc import Callable

import jinja2
import xarray as xr

from bnsp_dask.errors import BnspError, warn_unless_converged
from bnsp_dask.reporting.content import Content, Picture, Table
from bnsp_dask.reporting.network import network_content
from bnsp_dask.reporting.references import cited_in
from bnsp_dask.reporting.study import study_content
from bnsp_dask.reporting.validation import validation_content
from bnsp_dask.reporting.voxelwise import voxelwise_content
from bnsp_dask.results.selection import select_at
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.storage.opening import StoreLike, locate, open_store

_BUILDERS: dict[str, Callable[[xr.Dataset], Content]] = {
    "network result": network_content,
    "voxelwise result": voxelwise_content,
    "validation result": validation_content,
    "study result": study_content,
}

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("bnsp_dask.reporting", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.tests["picture"] = lambda block: isinstance(block, Picture)
_TEMPLATES.tests["table"] = lambda block: isinstance(block, Table)


def report(result: StoreLike, out: PathLike, *, overwrite: bool = False) -> None:
    """Write a result as one HTML file that needs no other file, and no network.

    `result` is a whole store, or what `.bnsp.with_fdr` made of one.
    """
    dataset = _whole(result)
    attrs = dataset.attrs
    if attrs["kind"] not in _BUILDERS:
        raise BnspError(f"A report takes the result of an analysis, not a {attrs['kind']}.")
    identity = f"{attrs['fingerprint']} {attrs['settings'].get('fdr')}"
    parent, _, name = Location.of(out).url.rpartition("/")
    folder = Location(parent or "/")
    _check_target(folder, name, identity, overwrite)
    content = _BUILDERS[attrs["kind"]](dataset)
    page = _TEMPLATES.get_template("page.html").render(
        content=content, attrs=attrs, identity=identity, references=cited_in(content.methods)
    )
    folder.write(name, page.encode())
    warn_unless_converged(attrs)


def _whole(result: StoreLike) -> xr.Dataset:
    """A part of a result would be reported as if it were all of it."""
    if isinstance(result, xr.Dataset) and "fitted_fdr" in result.attrs:
        source, fdr = result.encoding.get("source"), result.attrs["settings"]["fdr"]
        if source and result.identical(select_at(open_store(source), fdr)):
            return result
    return open_store(locate(result).url)


def _check_target(folder: Location, name: str, identity: str, overwrite: bool) -> None:
    earlier = folder.read(name)
    if earlier is None:
        if not (folder / name).is_vacant():
            raise BnspError(f"{folder / name} is a folder, but --out should name a file.")
    elif not overwrite and f'name="bnsp-result" content="{identity}"'.encode() not in earlier:
        raise BnspError(
            f"{folder / name} exists, and is not this result's report. "
            "Choose another --out, or replace it with --overwrite."
        )
