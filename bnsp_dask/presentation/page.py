"""Writing a report as one HTML page."""

import jinja2

from bnsp_dask.analysis import ResultAttributes
from bnsp_dask.errors import BnspError, as_flag, named, spelled
from bnsp_dask.presentation.content import Content, Picture, Table
from bnsp_dask.storage.beginning import OR_REPLACE
from bnsp_dask.storage.location import Location

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("bnsp_dask.presentation", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.tests["picture"] = lambda block: isinstance(block, Picture)
_TEMPLATES.tests["table"] = lambda block: isinstance(block, Table)
_TEMPLATES.filters["flags"] = lambda text: spelled(text, as_flag)


def _identity(attributes: ResultAttributes) -> str:
    return f"{attributes.fingerprint} {getattr(attributes.settings, 'fdr', None)}"


def require_replaceable(out: Location, attributes: ResultAttributes, overwrite: bool) -> None:
    """Refuse a place that holds anything but this result's report."""
    folder, name = out.split()
    earlier, mark = folder.read(name), f'name="bnsp-result" content="{_identity(attributes)}"'
    if earlier is None:
        if not out.is_vacant():
            raise BnspError(f"{out} is a folder, but {named('out')} should name a file.")
    elif not overwrite and mark.encode() not in earlier:
        raise BnspError(f"{out} exists, and is not this result's report. {OR_REPLACE}")


def write_page(
    out: Location, content: Content, attributes: ResultAttributes, cautions: list[str]
) -> None:
    cited = [
        f"{who}. {work}" for who, work in sorted(content.works.items()) if who in content.methods
    ]
    page = _TEMPLATES.get_template("page.html").render(
        content=content,
        attrs=attributes,
        cautions=cautions,
        identity=_identity(attributes),
        references=cited,
    )
    folder, name = out.split()
    folder.write(name, page.encode())
