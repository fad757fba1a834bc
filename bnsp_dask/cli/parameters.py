"""Declared options as click's parameters."""

from typing import Any

import click

from bnsp_dask.errors import as_flag
from bnsp_dask.options import Command, Option, split_names


def parameters(command: Command) -> list[click.Parameter]:
    """Make a command's parameters, the required first. One that is not given comes as None."""
    options = sorted(command.options.values(), key=lambda each: not each.field.is_required())
    return [_argument(each) if each.usage.positional else _flag(each) for each in options]


def described(command: Command) -> str:
    """Give a command's summary and its arguments' descriptions, which click does not list."""
    positional = (each for each in command.options.values() if each.usage.positional)
    return "\n\n".join(
        [command.summary, *(f"{_metavar(each)}: {_help(each)}" for each in positional)]
    )


def _metavar(option: Option) -> str:
    words = {int: "N", float: "NUMBER", str: "TEXT", Any: option.name.upper()}
    return option.usage.metavar or "|".join(
        words.get(each, str(each)) for each in option.alternatives
    )


def _help(option: Option) -> str:
    default = option.field.default
    if option.field.is_required() or default is None or default is False or default == ():
        return str(option.field.description)
    shown = (
        ",".join(default) if isinstance(default, tuple) else "on" if default is True else default
    )
    return f"{option.field.description}  [default: {shown}]"


def _argument(option: Option) -> click.Argument:
    metavar, required = _metavar(option), option.field.is_required()
    shown = metavar if required else f"[{metavar}]"
    if metavar.endswith("..."):
        return click.Argument([option.name], required, nargs=-1, metavar=shown, callback=_listed)
    return click.Argument([option.name], required, metavar=shown)


def _flag(option: Option) -> click.Option:
    flag, metavar = as_flag(option.name), _metavar(option)
    shared: dict[str, Any] = {"help": _help(option), "required": option.field.is_required()}
    types = {each if isinstance(each, type) else type(each) for each in option.alternatives}
    if types == {bool}:
        return click.Option([f"{flag}/{as_flag(option.name, False)}"], default=None, **shared)
    if types == {tuple}:
        return click.Option([flag], multiple=True, metavar=metavar, callback=_names, **shared)
    if option.usage.source:
        gather = _listed if option.usage.several else _only_one
        return click.Option([flag], multiple=True, metavar=metavar, callback=gather, **shared)
    return click.Option(
        [flag], type=types.pop() if types in ({int}, {float}) else str, metavar=metavar, **shared
    )


def _listed(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> Any:
    return list(given) or None


def _only_one(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> Any:
    """Refuse a second file, which would silently take the place of the first."""
    if len(set(given)) > 1:
        raise click.BadParameter(f"it takes one file, but was given {' and '.join(given)}.")
    return given[0] if given else None


def _names(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> Any:
    """Split an option's values at commas, and gather the names from all its repeats."""
    return split_names(",".join(given)) if given else None
