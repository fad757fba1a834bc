"""Options are declared once, and all the front ends agree with the declaration."""

import inspect
import pickle
import pkgutil
import re

import pytest

import bnsp_dask as bnsp
from bnsp_dask.cli.main import application
from bnsp_dask.commands import COMMANDS
from bnsp_dask.errors import as_argument, as_flag, as_key, named, spelled
from bnsp_dask.registry import ANALYSES, COHORT_SOURCES
from tests.options_page import PAGE, page
from tests.projects import CHECKOUT

EVERY_COMMAND = pytest.mark.parametrize(
    "command", COMMANDS, ids=lambda each: each.function.partition(":")[2]
)
SOURCES = {path: path.read_text() for path in (CHECKOUT / "bnsp_dask").rglob("*.py")}


@EVERY_COMMAND
def test_a_signature_has_the_declared_options_and_their_defaults(command):
    parameters = inspect.signature(pkgutil.resolve_name(command.function)).parameters
    assert set(parameters) == set(command.options)
    for name, option in command.options.items():
        if name != "files":  # it comes before required arguments, so None must be passed
            declared = (
                inspect.Parameter.empty if option.field.is_required() else option.field.default
            )
            assert parameters[name].default == declared, name


def test_the_command_line_has_every_option():
    root, commands = application(), [each for each in COMMANDS if each.name]
    assert len(commands) >= 14
    for command in commands:
        found = root
        for word in command.name.split():
            found = found.commands[word]
        assert {each.name for each in found.params} == {*command.options, "traceback"}


def test_the_reference_is_the_declaration():
    assert PAGE.read_text() == page(), "run python -m tests.options_page"


def test_messages_name_only_options_that_exist():
    declared = {name for command in COMMANDS for name in command.options}
    declared |= {each.name for source in COHORT_SOURCES for each in source.settings.options()}
    used = {
        name for text in SOURCES.values() for name in re.findall(r"""\bnamed\(['"](\w+)""", text)
    }
    assert len(used) > 20
    assert used <= declared


def test_no_message_below_the_command_line_spells_a_flag():
    flags = {as_flag(name) for command in COMMANDS for name in command.options}
    spelling = {
        path.name
        for path, text in SOURCES.items()
        if path.parent.name != "cli" and flags & set(re.findall(r"--[a-z-]+", text))
    }
    assert spelling == {"errors.py"}  # where the spellings are explained


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [
        (as_flag, "--min-coverage, --zeros 'a b', --no-spatial, --compare"),
        (as_argument, "`min_coverage`, zeros='a b', spatial=False, compare=True"),
        (as_key, '`min_coverage`, zeros = "a b", spatial = false, compare = true'),
    ],
)
def test_each_front_end_spells_an_option_its_own_way(spelling, expected):
    marks = (
        named("min_coverage"),
        named("zeros", "a b"),
        named("spatial", False),
        named("compare", True),
    )
    error = pickle.loads(pickle.dumps(bnsp.BnspError(", ".join(marks))))
    assert spelled(error.marked, spelling) == expected
    assert isinstance(error, ValueError)


def test_one_fault_reads_as_an_argument_a_flag_and_a_key(command, image_cohort, tmp_path):
    with pytest.raises(ValueError, match="Add method='birth-death'"):
        bnsp.fit_voxelwise(image_cohort, "age", tmp_path / "m", diagnostics=True)
    printed = command(
        "voxelwise", image_cohort, "--terms", "age", "--diagnostics", "--out", tmp_path / "m"
    )[1]
    assert "Add --method birth-death" in printed
    steps = '[ingest.simulated]\nresolution = 8\n[voxelwise.m]\nterms = "age"\ndiagnostics = true'
    (tmp_path / "p.toml").write_text(f'out = "out"\n{steps}')
    assert 'Add method = "birth-death"' in command("run", tmp_path / "p.toml")[1]


@pytest.mark.parametrize("analysis", ANALYSES, ids=lambda each: each.name)
def test_an_analysis_has_all_its_parts_in_its_folder(analysis):
    parts = {
        "variables": ["VARIABLES", "Attributes"],
        "fit": ["Fit", analysis.function],
        "tables": ["describe", "export_files"],
        "plots": ["__all__"],
        "report": ["content"],
    }
    for module, names in parts.items():
        assert set(names) <= set(vars(analysis.load(module))), module


def test_storage_execution_and_presentation_name_no_analysis():
    shared = [
        path for path in SOURCES if path.parent.name in ("storage", "execution", "presentation")
    ]
    assert len(shared) > 20
    assert not [
        (path.name, each.kind) for path in shared for each in ANALYSES if each.kind in SOURCES[path]
    ]
