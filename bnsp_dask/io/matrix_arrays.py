"""Matrices in NumPy's and MATLAB's files, one to a file or stacked."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnsp_dask.errors import BnspError, listing, suggestion
from bnsp_dask.io.matrices import as_texts

SUFFIXES = (".npy", ".npz", ".mat")


class Arrays(NamedTuple):
    matrices: NDArray[Any]  # (layer, node, node), or one matrix
    names: tuple[str, ...] | None
    subjects: tuple[str, ...] | None


def read_arrays(path: Path, key: str | None) -> Arrays:
    """A fault's message continues a sentence on the file."""
    variables = _load(path)
    matrices = np.asarray(variables[key if key in variables else _only_key(variables, key)])
    names, subjects = (
        next((as_texts(np.ravel(variables[own])) for own in keys if own in variables), None)
        for keys in (("node_names", "names"), ("subject_ids",))
    )
    if names and "names2" in variables:
        matrices = _own_columns(matrices, names, as_texts(np.ravel(variables["names2"])))
    if matrices.ndim == 3:
        first, middle, last = matrices.shape
        # Where the shape cannot tell, MATLAB's habit is to put subjects last.
        if first == middle and (middle != last or path.suffix.lower() == ".mat"):
            matrices = np.moveaxis(matrices, -1, 0)
    return Arrays(matrices, names, subjects)


def _load(path: Path) -> dict[str, Any]:
    suffix = path.suffix.lower()
    try:
        if suffix == ".mat":
            from pymatreader import read_mat  # slow to import

            with warnings.catch_warnings(action="ignore"):
                return {k: v for k, v in read_mat(str(path)).items() if not k.startswith("__")}
        with path.open("rb") as file:
            return {"matrices": np.load(file)} if suffix == ".npy" else dict(np.load(file).items())
    except MemoryError:
        raise
    except Exception:  # each library has its own errors for a damaged file
        if suffix == ".mat":
            raise BnspError("is not a whole MATLAB file") from None
        raise BnspError(
            f"is not a whole {suffix} file of plain arrays. Pickles are never loaded, so save "
            "names with numpy.array(names, dtype=str)"
        ) from None


def _only_key(variables: dict[str, Any], asked: str | None) -> str:
    def is_matrix(value: Any) -> bool:
        numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
        sides = [side for side in value.shape if side > 2] if numeric else []
        return len(sides) > len(set(sides))

    found = [key for key, value in variables.items() if is_matrix(value)]
    if asked is not None:
        raise BnspError(f"has no variable {asked!r}. {suggestion(asked, found)}")
    if "matrices" in variables or {"Z", "names"} <= variables.keys():
        return "matrices" if "matrices" in variables else "Z"
    if len(found) != 1:
        choice = f"holds several matrices ({listing(found)}); choose one with --key"
        raise BnspError(choice if found else "holds no square matrix")
    return found[0]


def _own_columns(matrices: NDArray[Any], rows: tuple[str, ...], columns: tuple[str, ...]) -> Any:
    """CONN's columns are its targets, which may be more than its sources."""
    if matrices.shape[:2] != (len(rows), len(columns)) or not set(rows) <= set(columns):
        raise BnspError("has names and names2 that do not describe its matrices")
    return matrices[:, [columns.index(name) for name in rows]]
