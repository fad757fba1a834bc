"""`dataset.bnsp`: the queries of a result's analysis, and of the space that its values lie in."""

from typing import Any

from bnsp_dask.registry import ANALYSES


class Accessor:
    """Queries of a cohort or a result. ``dir(dataset.bnsp)`` lists those that apply to it.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> maps = bnsp.open_store("bnsp-demo/voxelwise.zarr")
    >>> "clusters" in dir(maps.bnsp), "edges" in dir(maps.bnsp)
    (True, False)
    """

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def _classes(self, applying: bool) -> list[type]:
        """Find the classes of queries that apply to the dataset, or those that do not."""
        from bnsp_dask.spaces import SPACES, space_of  # not before they are needed: they load NumPy

        kind, labels = self._dataset.attrs.get("kind"), self._dataset.coords
        spaces = [each for each in SPACES if each.is_of(labels, self._dataset.attrs) == applying]
        tables = [each.load("tables") for each in ANALYSES if (each.kind == kind) == applying]
        classes = [owner.Queries for owner in (*tables, *spaces) if hasattr(owner, "Queries")]
        for analysis in (each for each in ANALYSES if each.kind == kind or not applying):
            for name, queries in getattr(analysis.load("tables"), "SPACE_QUERIES", {}).items():
                applies = analysis.kind == kind and space_of(self._dataset).name == name
                if applies == applying:  # before another analysis's query of the same name
                    classes.insert(len(classes) if analysis.kind != kind else 0, queries)
        return classes

    def __getattr__(self, name: str) -> Any:
        # A query that does not apply is found too, and says what it needs when it is called.
        for applying in () if name.startswith("_") else (True, False):
            for queries in self._classes(applying):
                if hasattr(queries, name):
                    return getattr(queries(self._dataset), name)
        raise AttributeError(f"There is no query {name!r}.")

    def __dir__(self) -> list[str]:
        return [
            name
            for each in self._classes(True)
            for name in dir(each)
            if name[0] != "_" and callable(getattr(each, name))
        ]
