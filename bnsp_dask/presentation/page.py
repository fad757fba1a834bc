"""Writing a report as one HTML page."""

import jinja2

from bnsp_dask.analysis import ResultAttributes
from bnsp_dask.errors import BnspError, EditedError, as_flag, named, spelled
from bnsp_dask.presentation.content import Content, Picture, Table
from bnsp_dask.presentation.digest import NAMES_PARTICIPANTS, interim_mark, is_edited, signed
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
    """Refuse to replace a report that the user changed, or unasked what is not this result's."""
    folder, name = out.split()
    if (earlier := folder.read(name)) is None:
        if not out.is_vacant():
            raise BnspError(f"{out} is a folder, but {named('out')} should name a file.")
        return
    if edited := is_edited(earlier):
        raise EditedError(
            f"{out} changed after it was written. Move or delete it, "
            f"or choose another {named('out')}."
        )
    ours = f'name="bnsp-result" content="{_identity(attributes)}"'.encode() in earlier
    if not (overwrite or (ours and edited is not None)):
        whose = (
            "is from an earlier release, and you may have changed it"
            if ours
            else "is not this result's report"
        )
        raise BnspError(f"{out} {whose}. {OR_REPLACE}")


def render(
    content: Content, attributes: ResultAttributes, cautions: list[str], naming: bool
) -> bytes:
    """Make the page. It ends with its own digest, which shows whether the user has changed it."""
    cited = [
        f"{who}. {work}" for who, work in sorted(content.works.items()) if who in content.methods
    ]
    page = (
        _TEMPLATES.get_template("page.html")
        .render(
            content=content,
            attrs=attributes,
            cautions=cautions,
            identity=_identity(attributes),
            references=cited,
        )
        .encode()
    )
    return signed(page + interim_mark(dict(attributes)) + (NAMES_PARTICIPANTS if naming else b""))
