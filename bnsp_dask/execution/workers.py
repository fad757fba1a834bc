"""Checks of a cluster's workers, made before any work or any store depends on them."""

from collections.abc import Sequence
from typing import Any

from distributed import Client

from bnsp_dask.errors import BnspError, listing, refuse_if_any
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.versions import versions


def require_same_versions(client: Client) -> None:
    """Refuse a cluster whose scheduler lacks this package, or whose workers' versions differ."""
    try:
        client.run_on_scheduler(versions)  # it unpickles the tasks, so it needs this package too
    except ImportError:
        raise BnspError("The Dask scheduler lacks this version of bnsp-dask.") from None
    refuse_if_any(
        (
            f"{worker} {_differences(found, versions())}"
            for worker, found in client.run(versions, on_error="return").items()
            if found != versions() and not isinstance(found, OSError)  # one that has just left
        ),
        "Some workers run other versions than this command. Give all one environment:",
    )


def require_version(drivers: dict[str, str]) -> None:
    """Refuse to work, on a worker, if its versions are not the driver's."""
    if drivers != versions():
        raise BnspError(f"A worker {_differences(versions(), drivers)}. Give all one environment.")


def _differences(found: Any, drivers: dict[str, str]) -> str:
    if isinstance(found, BaseException):
        return f"cannot load bnsp-dask ({found})"
    return listing(
        f"has {name} {found.get(name)}, not {wanted}"
        for name, wanted in drivers.items()
        if found.get(name) != wanted
    )


def require_visible(client: Client, places: Sequence[Location]) -> None:
    """Refuse a cluster in which some worker cannot see one of these places."""
    refuse_if_any(
        (
            f"{worker}: {fault}"
            for worker, fault in client.run(_first_unseen, places, on_error="return").items()
            if isinstance(fault, str)
        ),
        "Some workers cannot see the data. Each needs the same paths, and its own credentials:",
    )


def _first_unseen(places: Sequence[Location]) -> str | None:
    try:
        return next((f"it does not find {each}" for each in places if not each.exists()), None)
    except BnspError as error:
        return error.marked
