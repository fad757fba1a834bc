"""`python -m tests.options_page` rewrites docs/options.md from the declared options."""

from pathlib import Path

from bnsp_dask.commands import COMMANDS
from bnsp_dask.options import Execution

PAGE = Path(__file__).parents[1] / "docs" / "options.md"
INTRODUCTION = """# Options

Each name is a Python argument. On the command line it is a flag, with `-` for `_`, and an option
that is `True` by default is turned off as in `--no-standardize`. The options of an ingest or an
analysis are also a [pipeline's](pipelines.md) keys, but for its input, its output and where it
runs. This page is made from the code, by `python -m tests.options_page`.
"""


def _table(options):
    lines = ["| Option | Takes | Default | Meaning |", "|---|---|---|---|"]
    for each in options:
        default = "required" if each.field.is_required() else f"`{each.field.default!r}`"
        name = f"`{each.name}`{' (positional)' if each.usage.positional else ''}"
        lines.append(f"| {name} | {each.type_in_words} | {default} | {each.field.description} |")
    return "\n".join(lines) + "\n"


def page():
    parts = [INTRODUCTION, "## Every command that computes\n", _table(Execution.options())]
    for command in COMMANDS:
        function = command.function.partition(":")[2]
        title = f"`{function}`" + (f", `bnsp {command.name}`" if command.name else "")
        options = [
            each for each in command.options.values() if each.name not in Execution.model_fields
        ]
        parts += [f"## {title}\n", f"{command.summary}\n", _table(options)]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page())
