import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from matplotlib.text import Text

import bnsp_dask as bnsp
from bnsp_dask import plots
from bnsp_dask.io.nodes import read_nodes
from bnsp_dask.presentation.anatomy import template
from bnsp_dask.presentation.canvas import draw_map
from bnsp_dask.presentation.content import picture
from bnsp_dask.spaces import space_of
from bnsp_dask.voxelwise.report import MOST_TERMS_DRAWN
from tests.presentation.pages import ODD_NAMES

pytestmark = pytest.mark.slow


def words(figure):
    figure.draw_without_rendering()
    return "\n".join(text.get_text() for text in figure.findobj(Text))


@pytest.fixture
def maps(voxelwise_result):
    return bnsp.open_store(voxelwise_result)


@pytest.fixture
def network(network_result):
    return bnsp.open_store(network_result).load()


@pytest.mark.parametrize("flipped", [False, True])
def test_left_is_drawn_on_the_left_however_it_is_stored(maps, flipped):
    """Age raises the corner with the least x, y and z."""
    if flipped:
        affine = np.array(maps.attrs["grid"]["affine"])
        affine[0] = -2, 0, 0, 24
        maps = maps.assign_coords(i=17 - maps.i)
        maps = maps.assign_attrs(grid=maps.attrs["grid"] | {"affine": affine.tolist()})
    figure = plots.slices(maps, "age", "effect_mean")
    axial = figure.axes[-2]
    drawn = axial.images[-1].get_array().filled(0) > 0.2
    rows, columns = np.nonzero(drawn)
    left, right, back, front = axial.images[-1].get_extent()
    assert left + (right - left) * (columns.mean() + 0.5) / drawn.shape[1] == pytest.approx(-6, 0.1)
    assert back + (front - back) * (rows.mean() + 0.5) / drawn.shape[0] == pytest.approx(-16, 0.1)
    assert axial.get_xlim()[0] < axial.get_xlim()[1]
    assert [text.get_text() for text in sorted(axial.texts, key=Text.get_position)] == ["L", "R"]


def test_only_images_in_mni_space_are_drawn_over_the_template(maps):
    in_mni = maps.assign_attrs(grid=maps.attrs["grid"] | {"space_code": 4})
    each, standard = plots.slices(maps, "site"), plots.slices(in_mni, "age")
    assert "Over the mask" in each.get_supxlabel()
    assert len(np.unique(each.axes[0].images[0].get_array().compressed())) == 1
    assert "Over the MNI template" in standard.get_supxlabel()
    assert standard.axes[0].get_title().endswith("(left)")


def test_a_glass_brain_needs_coordinates_that_fit_it(network):
    centres = read_nodes("desikan68")[["x", "y", "z"]][::9]

    def layers(scale, **options):
        placed = network.assign_coords({a: ("node", scale * centres[a].values) for a in "xyz"})
        return len(plots.connectome(placed, **options).axes[0].collections)

    assert layers(1) == layers(0.1, mni=True) > layers(0.1) == layers(3) == layers(1, mni=False)


def test_the_matrix_is_ordered_by_lobe_with_selected_edges_above(network):
    figure = plots.edge_matrix(network.assign_coords(lobe=("node", list("bbbaaaaa"))))
    shown = figure.axes[0].images[0].get_array()
    assert shown[5, 6] == shown[6, 5] == network.edge_mean.sel(edge="node1--node2")
    order = [3, 4, 5, 6, 7, 0, 1, 2]
    selected = network.bnsp.edge_matrix("edge_selected").to_numpy()[np.ix_(order, order)]
    np.testing.assert_array_equal(np.triu(~shown.mask), np.triu(selected))
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == ["a", "b"]


@pytest.mark.parametrize(
    "plot",
    ["node_probabilities", "connectome", "edge_matrix", "edge_intervals", "latent_positions"],
)
def test_odd_region_names_stay_text(network, plot):
    names = dict(zip(network.node.values, [*ODD_NAMES, *"efgh"], strict=True))
    renamed = network.assign_coords(
        {
            label: (network[label].dims, [names[name] for name in network[label].values])
            for label in ("node", "node_a", "node_b")
        }
    )
    assert ODD_NAMES[1] in words(getattr(plots, plot)(renamed))


def test_one_latent_dimension_is_drawn_against_probability(network):
    figure = plots.latent_positions(network.isel(dimension=[0]))
    assert figure.axes[0].get_ylabel() == "Probability of being influential"


def test_the_designs_correlations_are_drawn(feature_result):
    figure = plots.design_correlations(feature_result)
    np.testing.assert_array_equal(
        figure.axes[0].images[0].get_array(), feature_result.design_correlation
    )
    assert ODD_NAMES[1] in words(figure)


def test_a_plot_of_the_wrong_result_names_the_right_one(maps, feature_result, validations):
    for draw, message in (
        (lambda: plots.traces(maps), "needs a network result"),
        (lambda: plots.profiles(maps, "age"), "plots.slices"),
        (
            lambda: plots.slices(feature_result, "=1+1"),
            "table of features. For that, use plots.profiles",
        ),
        (lambda: plots.slices(maps, "agee"), "Did you mean 'age'"),
        (lambda: plots.slices(maps, "site", "effect_mean"), "z_score or pip"),
        (lambda: plots.model_fit(maps), "compare=True"),
        (lambda: plots.predictions(validations["case"]), "roc_curves"),
        (lambda: plots.roc_curves(validations["score"]), "predictions"),
    ):
        with pytest.raises(bnsp.BnspError, match=message):
            draw()


def test_a_page_of_the_densest_maps_is_under_20_megabytes(rng):
    """White noise at 1 mm, with gaps that show the template, compresses worst."""
    volume, affine = template()
    index = np.argwhere(volume > 0)
    places = zip("ijkxyz", [*index.T, *(index + affine[:3, 3]).T], strict=True)
    grid = {"shape": volume.shape, "affine": affine, "space_code": 4}
    maps = xr.Dataset(coords={axis: ("voxel", each) for axis, each in places}, attrs={"grid": grid})
    values = np.where(rng.random(len(index)) < 0.7, rng.uniform(-1, 1, len(index)), np.nan)
    size = len(picture(draw_map(space_of(maps), values, "z", {"cmap": "RdBu_r"}), "").png)
    assert size * (MOST_TERMS_DRAWN + 5) < 20e6


_UNTOUCHED = """
import sys
import matplotlib
import bnsp_dask as bnsp

matplotlib.use("svg")
before = dict(matplotlib.rcParams)
bnsp.report(sys.argv[1], sys.argv[2])
maps = bnsp.open_store(sys.argv[1])
bnsp.plots.slices(maps.assign_attrs(grid=maps.attrs["grid"] | {"space_code": 4}), "age")
import matplotlib.pyplot as plt
print(dict(matplotlib.rcParams) == before, plt.get_fignums(), callable(bnsp.report))
"""


def test_the_users_matplotlib_is_left_as_it_was(voxelwise_result, tmp_path):
    arguments = [sys.executable, "-c", _UNTOUCHED, voxelwise_result, tmp_path / "report.html"]
    assert subprocess.check_output(arguments, text=True).strip() == "True [] True"
