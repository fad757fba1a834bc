"""The last line of a report, which shows whether the user has changed it."""

import hashlib

_START = b"<!-- bnsp-dask sha256 "
NAMES_PARTICIPANTS = b"<!-- This page names participants. -->\n"


def signed(page: bytes) -> bytes:
    return page + _START + hashlib.sha256(page).hexdigest().encode() + b" -->\n"


def is_edited(page: bytes) -> bool | None:
    """Say whether a page has changed since it was signed. None if it never was."""
    content, found, _ = page.rpartition(_START)
    return signed(content) != page if found else None
