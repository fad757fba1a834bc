"""What the classes of queries behind `.bnsp` share."""

from collections.abc import Callable, Mapping
from typing import ClassVar

import xarray as xr

from bnsp_dask.errors import BnspError
from bnsp_dask.storage.opening import StoreLike, opened


class BaseQueries:
    kind: ClassVar[str]  # of the results that it applies to

    def __init__(self, result: StoreLike) -> None:
        self._given = result

    @property
    def _result(self) -> xr.Dataset:
        return opened(self._given, self.kind)

    def _at_level(self, fdr: float, select: Callable[[], Mapping[str, xr.DataArray]]) -> xr.Dataset:
        """Replace the variables that `select` gives, and record the new level beside the fit's."""
        if not 0 < fdr < 1:
            raise BnspError(f"fdr is {fdr!r}, but should lie between 0 and 1.")
        result, settings = self._result, self._result.attrs["settings"]
        changed = {name: result[name].copy(data=new.data) for name, new in select().items()}
        return result.assign(changed).assign_attrs(
            settings=settings | {"fdr": float(fdr)},
            fitted_fdr=result.attrs.get("fitted_fdr", settings["fdr"]),
        )
