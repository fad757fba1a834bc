"""Matrices in NumPy's and MATLAB's files, one to a file or stacked."""

import threading
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from bnsp_dask.errors import BnspError, listing, named, suggestion
from bnsp_dask.io.matrices import as_texts

SUFFIXES = (".npy", ".npz", ".mat")
OTHER_FORMS = f"Vectors of edges need {named('triangle')}, and time series {named('timeseries')}"
# NumPy parses a header with `ast`, which in some Pythons fails if two threads use it at once.
# A whole file would then be called damaged.
_ONE_AT_A_TIME = threading.Lock()

# Pymatreader warns of objects and strings beside a matrix. The filter is set once, because
# files are read in threads, where `catch_warnings` is not safe.
warnings.filterwarnings(
    "ignore", "Complex objects|pymatreader cannot import", UserWarning, module="pymatreader"
)


class Arrays(NamedTuple):
    matrices: NDArray[Any]  # (layer, node, node), or one matrix
    names: tuple[str, ...] | None
    subjects: tuple[str, ...] | None


def read_arrays(path: Path, key: str | None) -> Arrays:
    """Read a file's matrices, names and ids. A fault's message continues a sentence on the file."""
    variables = _load(path)
    key = key if key is not None and key in variables else _only_key(variables, key)
    try:
        matrices = np.asarray(variables[key])
    except ValueError:
        raise BnspError("holds matrices of different sizes") from None
    names, subjects = (
        next((as_texts(np.ravel(variables[name])) for name in keys if name in variables), None)
        for keys in ((*_atlas_labels(variables, key), "node_names", "names"), ("subject_ids",))
    )
    names = names or _lines(variables.get("name"))
    if names and "names2" in variables:
        matrices = _source_columns(matrices, names, as_texts(np.ravel(variables["names2"])))
    if matrices.ndim == 3:
        first, middle, last = matrices.shape
        if first == middle and (middle != last or (subjects is None and _subjects_last(matrices))):
            matrices = np.moveaxis(matrices, -1, 0)
    return Arrays(matrices, names, subjects)


def read_numbers(path: Path, key: str | None) -> tuple[NDArray[Any], tuple[str, ...] | None]:
    """Read a file's one array of numbers, of any shape, and its subject_ids if it has them."""
    variables = _load(path)
    ids = as_texts(np.ravel(variables.pop("subject_ids"))) if "subject_ids" in variables else None
    found = [
        name
        for name, value in variables.items()
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size > 2
    ]
    if key is not None and key not in found:
        raise BnspError(f"has no variable {key!r}. {suggestion(key, found)}")
    if key is None and len(found) != 1:
        choice = f"holds several arrays ({listing(found)}); choose one with {named('key')}"
        raise BnspError(choice if found else "holds no array of numbers")
    return variables[key or found[0]], ids


def _atlas_labels(variables: dict[str, Any], key: str) -> list[str]:
    """Name QSIRecon's variables of labels whose atlas starts the key, the longest first."""
    labels = (name for name in variables if name.endswith("_region_labels"))
    matching = (name for name in labels if key.startswith(name.removesuffix("region_labels")))
    return sorted(matching, key=len, reverse=True)


def _lines(name: Any) -> tuple[str, ...] | None:
    """Split DSI Studio's `name`, which has a line for each region. Any other `name` gives None."""
    if isinstance(name, np.ndarray) and name.dtype in (np.uint8, np.int8):
        name = name.tobytes().decode(errors="replace")
    lines = name.strip("\0\r\n").splitlines() if isinstance(name, str) else []
    return as_texts(lines) if len(lines) > 1 else None


def _subjects_last(cube: NDArray[Any]) -> bool:
    """Whether a cube's subjects are on its last axis, judged by the layers' symmetry."""

    def undirected(layers: NDArray[Any]) -> bool:
        upper, lower = np.triu(np.nan_to_num(layers), 1), np.triu(np.nan_to_num(layers).mT, 1)
        return not upper.any() or not lower.any() or np.allclose(upper, lower, rtol=1e-4)

    first, last = undirected(cube), undirected(np.moveaxis(cube, -1, 0))
    if first == last:
        raise BnspError(
            "has as many subjects as regions, and either axis could be the subjects'. Save it as "
            "an .npz of matrices[subject, node, node] and subject_ids"
        )
    return last


def _load(path: Path) -> dict[str, Any]:
    suffix = path.suffix.lower()
    try:
        if suffix == ".mat":
            from pymatreader import read_mat  # slow to import

            variables = read_mat(str(path)).items()
            return {k: v.toarray() if issparse(v) else v for k, v in variables if k[:2] != "__"}
        with _ONE_AT_A_TIME:
            if suffix == ".npy":
                return {"matrices": np.load(path, mmap_mode="r")}
            with path.open("rb") as file:
                return dict(np.load(file).items())
    except (MemoryError, ImportError):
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

    found = sorted(key for key, value in variables.items() if is_matrix(value))
    if asked is not None:
        raise BnspError(f"has no variable {asked!r}. {suggestion(asked, found)}")
    if "matrices" in variables or {"Z", "names"} <= variables.keys():
        return "matrices" if "matrices" in variables else "Z"
    if len(found) != 1:
        choice = f"holds several matrices ({listing(found)}); choose one with {named('key')}"
        raise BnspError(choice if found else f"holds no square matrix. {OTHER_FORMS}")
    return found[0]


def _source_columns(matrices: NDArray[Any], rows: tuple[str, ...], columns: tuple[str, ...]) -> Any:
    """Keep the columns that match the rows: CONN's targets may be more than its sources."""
    if matrices.shape[:2] != (len(rows), len(columns)) or not set(rows) <= set(columns):
        raise BnspError("has names and names2 that do not describe its matrices")
    return matrices[:, [columns.index(name) for name in rows]]
