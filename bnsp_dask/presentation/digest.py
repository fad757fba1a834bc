"""The last line of a report, which shows whether the user has changed it."""

import hashlib
from collections.abc import Mapping
from typing import Any

from bnsp_dask.storage.draft import CAN_CONTINUE

_START = b"<!-- bnsp-dask sha256 "
_INTERIM = b"<!-- sweeps so far: "
NAMES_PARTICIPANTS = b"<!-- This page names participants. -->\n"


def signed(page: bytes) -> bytes:
    return page + _START + hashlib.sha256(page).hexdigest().encode() + b" -->\n"


def is_edited(page: bytes) -> bool | None:
    """Say whether a page has changed since it was signed. None if it never was."""
    content, found, _ = page.rpartition(_START)
    return signed(content) != page if found else None


def interim_mark(attributes: Mapping[str, Any]) -> bytes:
    """Mark the page of a fit that may yet be continued with the length that it has now."""
    return _INTERIM + b"%d -->" % attributes["sweeps"] if attributes.get(CAN_CONTINUE) else b""


def is_superseded(page: bytes, attributes: Mapping[str, Any]) -> bool:
    """Say whether a page's fit, which now has these attributes, has been continued since."""
    mark = interim_mark(attributes)
    return _INTERIM in page and not (mark and mark in page)
