"""The base of the settings that the Python functions, the commands and the stores share."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from bnsp_dask.errors import BnspError, suggestion


def split_names(names: Any) -> Any:
    """Accept `"age,sex"` wherever a list of names is expected."""
    if isinstance(names, str):
        return tuple(name.strip() for name in names.split(",") if name.strip())
    return names


Names = Annotated[tuple[str, ...], BeforeValidator(split_names)]
Probability = Annotated[float, Field(gt=0, lt=1)]


class Checked(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> Self:
        """The settings among a function's arguments, where None stands for the default."""
        return cls.of(
            {name: own for name in cls.model_fields if (own := values.get(name)) is not None}
        )

    @classmethod
    def of(cls, values: Any, where: str = "") -> Self:
        """From a table of a file, where an unknown key is an error. `where` names the table."""
        if not isinstance(values, Mapping):
            raise BnspError(f"{where}this should be a table of settings.")
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults: dict[str, list[Any]] = {}
            for fault in error.errors():
                faults.setdefault("".join(map(str, fault["loc"][:1])), []).append(fault)
            lines = (where + cls._explain(name, own, values) for name, own in faults.items())
            raise BnspError("\n".join(lines)) from None

    @classmethod
    def _explain(cls, name: str, faults: list[Any], values: Mapping[str, Any]) -> str:
        if not name:  # of several settings together
            return f"{faults[0]['ctx']['error']}."
        if name not in cls.model_fields:
            return f"{name} is not a setting. {suggestion(name, cls.model_fields)}"
        if name not in values:
            return f"{name} is missing."
        reasons = (
            own["msg"].removeprefix("Value error, ").removeprefix("Input ") for own in faults
        )
        return f"{name} is {values[name]!r}, but {', or '.join(reasons)}."


class Settings(Checked):
    seed: int = Field(default=0, ge=0)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BnspError(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise BnspError(f"{path} is not TOML in UTF-8: {error}.") from None
