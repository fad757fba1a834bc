import contextlib
import doctest
import inspect
from types import SimpleNamespace

import pytest
from numpydoc.docscrape import NumpyDocString

import bnsp_dask as bnsp
from bnsp_dask.accessor import Accessor
from bnsp_dask.registry import ANALYSES
from bnsp_dask.spaces import SPACES

FUNCTIONS = {
    name: member for name in bnsp.__all__ if inspect.isfunction(member := getattr(bnsp, name))
}
PLOTS = {f"plots.{name}": getattr(bnsp.plots, name) for name in bnsp.plots.__all__}
OWNERS = {analysis.name: analysis.load("tables") for analysis in ANALYSES}
OWNERS |= {space.__name__.lower(): space for space in SPACES}
OWNERS |= {
    f"voxelwise.{space}": SimpleNamespace(Queries=queries)
    for space, queries in OWNERS["voxelwise"].SPACE_QUERIES.items()
}
QUERIES = {
    f"{owner}.bnsp.{name}": query
    for owner, holder in OWNERS.items()
    if hasattr(holder, "Queries")
    for name, query in inspect.getmembers(holder.Queries, inspect.isfunction)
    if not name.startswith("_")
}
PUBLIC = FUNCTIONS | PLOTS | QUERIES
WITH_EXAMPLES = PUBLIC | {"Accessor": Accessor}


def parsed(name):
    return NumpyDocString(inspect.getdoc(PUBLIC[name]) or "")


def parameters(name):
    signature = inspect.signature(PUBLIC[name])
    return {key: each for key, each in signature.parameters.items() if key != "self"}


def documented_types(name):
    """Give each documented parameter's type. An entry may name several, as in `x, y, z`."""
    return [
        (key.strip(" *"), entry.type)
        for entry in parsed(name)["Parameters"]
        for key in entry.name.split(",")
    ]


def test_functions_plots_and_queries_are_all_collected():
    assert set(PUBLIC) >= {
        "fit_network",
        "open_store",
        "plots.connectome",
        "plots.slices",
        "plots.scores",
        "plots.study_scores",
        "network.bnsp.edges",
        "voxelwise.bnsp.clusters",
        "study.bnsp.summary",
        "volume.bnsp.at",
    }


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_is_complete(name):
    sections = parsed(name)
    assert len(sections["Summary"]) == 1
    assert sections["Summary"][0].endswith(".")
    assert ">>> import bnsp_dask as bnsp" in sections["Examples"]
    assert bool(sections["Returns"]) == (PUBLIC[name].__annotations__["return"] is not None)
    assert "{parameters}" not in PUBLIC[name].__doc__
    assert "{variables}" not in PUBLIC[name].__doc__


@pytest.mark.parametrize("name", PUBLIC)
def test_the_parameters_and_their_defaults_are_the_signatures(name):
    assert [key for key, _ in documented_types(name)] == list(parameters(name))
    defaults = {key: words.partition(", default ")[2] for key, words in documented_types(name)}
    assert defaults == {
        key: "" if each.default is each.empty else repr(each.default)
        for key, each in parameters(name).items()
    }


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    bnsp.demo(folder / "bnsp-demo")
    return folder


@pytest.mark.service
@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_an_example_runs_and_prints_what_it_shows(name, demo_folder):
    text, report = inspect.getdoc(WITH_EXAMPLES[name]), []
    example = doctest.DocTestParser().get_doctest(text, {}, name, None, None)
    with contextlib.chdir(demo_folder):
        outcome = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    assert outcome.attempted > 1
    assert not outcome.failed, "".join(report)
