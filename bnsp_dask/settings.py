"""The base of the settings that the Python functions, the commands and the stores share."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from bnsp_dask.errors import BnspError


def split_names(names: Any) -> Any:
    """Accept `"age,sex"` wherever a list of names is expected."""
    if isinstance(names, str):
        return tuple(name.strip() for name in names.split(",") if name.strip())
    return names


Names = Annotated[tuple[str, ...], BeforeValidator(split_names)]
Probability = Annotated[float, Field(gt=0, lt=1)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    seed: int = Field(default=0, ge=0)

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> Self:
        """The settings among a function's arguments, where None stands for the default."""
        given = (name for name in cls.model_fields if values.get(name) is not None)
        try:
            return cls(**{name: values[name] for name in given})
        except ValidationError as error:
            reasons: dict[str, list[str]] = {}
            for fault in error.errors():
                reason = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
                reasons.setdefault(str(fault["loc"][0]), []).append(reason)
            lines = [
                f"{name} is {values.get(name)!r}, but {', or '.join(found)}."
                for name, found in reasons.items()
            ]
            raise BnspError("\n".join(lines)) from None
