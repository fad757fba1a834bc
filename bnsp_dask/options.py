"""Options, each declared once: as a field of a model, with its type, default and description.

A command's parameters, a pipeline's keys, a docstring's Parameters and the reference are all made
from these fields. Nothing here may import NumPy, or `bnsp --help` would wait for it.
"""

import inspect
import re
import textwrap
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    Self,
    TypeVar,
    Union,
    get_args,
    get_origin,
)

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from bnsp_dask.errors import BnspError, Spelling, named, suggestion

Function = TypeVar("Function", bound=Callable[..., Any])
_BOUNDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}


def split_names(names: Any) -> Any:
    """Split text at its commas, so that `"age,sex"` serves wherever a list of names does.

    A comma between brackets, as in `poly(age, 2)`, belongs to its name.
    """
    if isinstance(names, str):
        parts = re.split(r",(?![^(]*\)|[^\[]*\])", names)
        return tuple(name.strip() for name in parts if name.strip())
    return names


def _as_codes(codes: Any) -> Any:
    listed = split_names(codes)
    return tuple(map(str, listed if isinstance(listed, list | tuple) else [listed]))


class Usage(NamedTuple):
    """How a value is given, where its type does not say. It goes in an `Annotated` type."""

    metavar: str = ""  # what stands for it in --help
    accepts: str = ""  # in words, for an object that its reader checks
    positional: bool = False  # on the command line
    # A path that a pipeline watches: it holds subjects' data, or says where all their values lie.
    # A store's is only anchored to the pipeline's folder.
    source: Literal["subjects", "layout", "store"] | None = None
    several: bool = False  # a list of them will do, and the flag may be repeated


Names = Annotated[tuple[str, ...], BeforeValidator(split_names), Usage("A,B", "str or list of str")]
Codes = Annotated[tuple[str, ...], BeforeValidator(_as_codes), Usage("A,B", "str, number or list")]
Probability = Annotated[float, Field(gt=0, lt=1)]
Opened = Annotated[Any, Usage(accepts="path or xarray.Dataset", positional=True)]
PathArgument = Annotated[Any, Usage(accepts="path", positional=True)]
ParticipantsTable = Annotated[
    Any, Usage("TABLE", "path, pandas.DataFrame or list", source="subjects", several=True)
]
Coding = Literal["additive", "dominant", "recessive", "genotypic"]
Written = Annotated[Any, Usage("PATH", "path or URL")]
ID_COLUMN_HELP = "The column of ids, if it has none of the usual names."
MISSING_HELP = "What stands for a missing value, as in -999 or iq=-9."


def option(default: Any, description: str, **limits: Any) -> Any:
    """Declare an option, with pydantic's limits such as `ge=1`. A default of `...` requires it."""
    return Field(default, description=description, **limits)


class Option(NamedTuple):
    """A declared option, as the front ends read it."""

    name: str
    field: FieldInfo

    @property
    def usage(self) -> Usage:
        return next((each for each in self.field.metadata if isinstance(each, Usage)), Usage())

    @property
    def alternatives(self) -> list[Any]:
        """The types and the literal values that it takes, None aside."""
        return _alternatives(self.field.annotation)

    @property
    def type_in_words(self) -> str:
        kinds = (getattr(kind, "__name__", repr(kind)) for kind in self.alternatives)
        bounds = [
            f"{word} {getattr(limit, key):g}"
            for limit in self.field.metadata
            for key, word in _BOUNDS.items()
            if hasattr(limit, key)
        ]
        return (self.usage.accepts or " or ".join(kinds)) + (
            f" ({', '.join(bounds)})" if bounds else ""
        )


def _alternatives(annotation: Any) -> list[Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _alternatives(arguments[0])
    if origin in (Union, UnionType, Literal):
        return [leaf for each in arguments if each is not NoneType for leaf in _alternatives(each)]
    return [origin or annotation]


class Checked(BaseModel):
    """A set of options, checked together so that one error lists every fault."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    not_offered: ClassVar[tuple[str, ...]] = ()  # inherited fields that keep their defaults

    @classmethod
    def options(cls) -> list[Option]:
        """The options, those of this class before those that it inherits."""
        names = dict.fromkeys(
            name for base in cls.__mro__ for name in inspect.get_annotations(base)
        )
        offered = cls.model_fields.keys() - set(cls.not_offered)
        return [Option(name, cls.model_fields[name]) for name in names if name in offered]

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """Pick and check these options from a function's arguments. None stands for the default."""
        given = {
            name: arguments[name] for name in cls.model_fields if arguments.get(name) is not None
        }
        return cls._checked(given, lambda name: named(name) if name else "")

    @classmethod
    def of(cls, table: Any, where: str = "") -> Self:
        """Read a table of a file, where an unknown key is an error. `where` names the table."""
        if not isinstance(table, Mapping):
            raise BnspError(f"{where}this should be a table of settings.")
        return cls._checked(table, lambda key: where + key)

    @classmethod
    def _checked(cls, values: Mapping[str, Any], spell: Callable[[str], str]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            by_name: dict[str, list[Any]] = {}
            for fault in error.errors():
                by_name.setdefault("".join(map(str, fault["loc"][:1])), []).append(fault)
            lines = (
                spell(name) + cls._explain(name, faults, values) for name, faults in by_name.items()
            )
            raise BnspError("\n".join(lines)) from None

    @classmethod
    def _explain(cls, name: str, faults: list[Any], values: Mapping[str, Any]) -> str:
        """Say what is wrong, in words that follow the option's name."""
        cause = faults[0].get("ctx", {}).get("error")
        if not name:  # of several options together
            return f"{cause}."
        if isinstance(cause, BnspError):  # of a table within this one
            return f".{cause}"
        if name not in cls.model_fields:
            return f" is not a setting. {suggestion(name, cls.model_fields)}"
        if name not in values:
            return " is missing."
        reasons = (
            fault["msg"].removeprefix("Value error, ").removeprefix("Input ") for fault in faults
        )
        shown = list(values[name]) if isinstance(values[name], tuple) else values[name]
        return f" is {shown!r}, but {', or '.join(reasons).rstrip('.')}.".replace("?.", "?")


def tables_of(model: type[Checked]) -> BeforeValidator:
    """Check each table in a dict of them, so that an error names the faulty one."""

    def check(tables: Any) -> Any:
        if not isinstance(tables, Mapping):
            return tables
        return {name: model.of(table, f"{name}: ") for name, table in tables.items()}

    return BeforeValidator(check)


class Settings(Checked):
    """Options that decide a result, and so are stored with it."""

    # Those that say only how far to go. A run with a higher one carries on from an earlier run.
    limits: ClassVar[tuple[str, ...]] = ()

    seed: int = option(0, "Seed of the random numbers.", ge=0)

    @property
    def chosen(self) -> dict[str, Any]:
        """The settings that are not at their defaults, the limits aside."""
        return self.model_dump(mode="json", exclude_defaults=True, exclude=set(self.limits))

    @classmethod
    def as_stored(cls, stored: Mapping[str, Any]) -> Self:
        """Take a result's settings unchecked: it must open even if today's limits are others."""
        return cls.model_construct(**stored)


class DesignSettings(Settings):
    """The options that every fit of a cohort has."""

    adjust: Names = option((), "Covariates that are in every model, written as terms are.")
    where: str | None = option(None, 'Fit a subgroup, as in: motion < 0.2 and site != "B".')
    reference: Names = option((), "Reference levels, as in dx=control. By default the first.")
    groups: str | None = option(
        None, "A column of families, or none. By default family_id, if there is one."
    )

    @property
    def model_terms(self) -> tuple[str, ...]:
        """All that names a column of the model."""
        return self.adjust


class CohortInput(Checked):
    cohort: Opened = option(..., "The cohort, as an ingest wrote it.")


class TableChanges(Checked):
    """Changes to a cohort's participants for one fit, with no new ingest."""

    participants: ParticipantsTable = option(
        None, "Tables whose columns are added, or replace the cohort's, by id."
    )
    id_column: Names = option((), ID_COLUMN_HELP)
    missing: Codes = option((), MISSING_HELP)
    categorical: Names = option((), "Columns whose numbers are codes.")
    numeric: Names = option((), "Columns whose numbers are measurements, however they look.")
    coding: Coding | None = option(None, "How to code the variants. By default as at ingest.")


class FitChanges(TableChanges):
    genotypes: Annotated[Any, Usage("FILE", "path")] = option(
        None, "A file of genotypes to take the variants from."
    )
    variants: Names = option(
        (),
        "Variants to add in place of the cohort's, chosen as at ingest. The term variants is all.",
    )
    exclude: Names = option((), "People or scans to leave out, by id.")
    keep: Names = option((), "Subjects to fit in full, however unlike the rest their scans are.")


class ResultInput(Checked):
    result: Opened = option(..., "The result of an analysis.")


class Replacing(Checked):
    overwrite: bool = option(False, "Replace what an earlier run wrote.")


class Output(Replacing):
    out: Written = option(..., "The store to write.")


class Execution(Checked):
    workers: int | None = option(None, "Cores to use on this machine. By default all.", ge=1)
    scheduler: str | None = option(None, "A running Dask scheduler to use instead.")
    cluster: Annotated[Any, Usage("FILE", "path")] = option(
        None, "A file that describes jobs to submit instead."
    )


@dataclass(frozen=True)
class Command:
    """A public function with its options. Functions are named, as "module:name", to load on use."""

    name: str | None  # after `bnsp`; None if it is only for Python and pipelines
    summary: str
    function: str
    models: tuple[type[Checked], ...]
    show: str = "bnsp_dask.results:show_store"  # (value, arguments) to the text to print
    spelling: Spelling = named  # for the options in its messages, before the front end's own

    @property
    def options(self) -> dict[str, Option]:
        return {each.name: each for model in self.models for each in model.options()}

    def check(self, arguments: Mapping[str, Any]) -> dict[type, Any]:
        """Check all of a call's arguments, with one error for every fault. Gives them by model."""
        checked, faults = {}, []
        for model in self.models:
            try:
                checked[model] = model.among(arguments)
            except BnspError as error:
                faults.append(error.marked)
        if faults:
            raise BnspError("\n".join(faults))
        return checked


def documented(command: Command, variables: str = "") -> Callable[[Function], Function]:
    """Fill in `{parameters}` and `{variables}` in a public function's numpydoc docstring."""

    def fill(function: Function) -> Function:
        lines, options = [], command.options
        for name, parameter in inspect.signature(function).parameters.items():
            each, required = options[name], parameter.default is parameter.empty
            lines.append(
                f"{name} : {each.type_in_words}"
                + ("" if required else f", default {each.field.default!r}")
            )
            lines.append(
                textwrap.indent(
                    textwrap.fill(str(each.field.description), 84, break_on_hyphens=False), "    "
                )
            )
        text = inspect.cleandoc(function.__doc__ or "").replace("{parameters}", "\n".join(lines))
        function.__doc__ = text.replace("{variables}", textwrap.indent(variables, "    ").lstrip())
        return function

    return fill


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BnspError(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise BnspError(f"{path} is not TOML in UTF-8: {error}.") from None
