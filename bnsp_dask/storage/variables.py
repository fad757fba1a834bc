"""Tables of variables. A store's table drives its empty arrays, their checking, and the docs."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

FORMAT_VERSION = 2
PARTICIPANTS = "participants"  # the one group that may name people

# Set by the data, never by the cluster. Other dimensions are split only where a variable says so.
CHUNKS = {"subject": 256, "voxel": 4096, "edge": 512}
NARROWEST = 512  # points in a chunk of a cohort's values


class Variable(NamedTuple):
    path: str
    dims: tuple[str, ...]
    dtype: str
    meaning: str
    coordinate: bool = False
    optional: bool = False
    chunks: Mapping[str, int] = {}  # where they are not those of CHUNKS
    shards: Mapping[str, int] = {}  # most chunks to a file, along dimensions that one task writes

    @property
    def group(self) -> str:
        return self.path.rpartition("/")[0]

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


# Each kind of store, and how to load its table. The registry fills this in.
KINDS: dict[str, Callable[[], tuple[Variable, ...]]] = {}


def data(
    path: str,
    dims: str,
    meaning: str,
    dtype: str = "float64",
    optional: bool = False,
    **layout: Mapping[str, int],
) -> Variable:
    """Declare a data variable. `dims` are names between spaces; `layout` is chunks and shards."""
    return Variable(path, tuple(dims.split()), dtype, meaning, False, optional, **layout)


def label(
    path: str, dims: str, meaning: str, dtype: str = "str", optional: bool = False
) -> Variable:
    """Declare a coordinate."""
    return Variable(path, tuple(dims.split()), dtype, meaning, coordinate=True, optional=optional)


def variables_of(kind: str) -> tuple[Variable, ...]:
    return KINDS[kind]()


def variable(kind: str, path: str) -> Variable:
    return next(entry for entry in variables_of(kind) if entry.path == path)


def is_cohort(kind: str) -> bool:
    return kind.endswith("cohort")


def as_list(table: Iterable[Variable]) -> str:
    """List the root group's data variables with their dimensions, for a docstring."""
    listed = (entry for entry in table if not (entry.coordinate or entry.group))
    return "\n".join(
        f"- ``{each.name}`` ({', '.join(each.dims)}): {each.meaning}." for each in listed
    )


def chunk_count(dim: str, size: int) -> int:
    return -(-size // CHUNKS[dim])


def chunk_slice(dim: str, number: int) -> slice:
    return slice(number * CHUNKS[dim], (number + 1) * CHUNKS[dim])
