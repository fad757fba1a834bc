"""The look-up tables that come with atlases, as an atlas's labels and as nodes."""

from pathlib import Path

import numpy as np
import pytest

from bnsp_dask import BnspError
from bnsp_dask.io.atlas import read_region_names, regions_at
from bnsp_dask.io.nodes import read_nodes
from bnsp_dask.io.volumes import read_volume

CASE = Path(__file__).parents[1] / "cases" / "lookup-tables"
NAMES = ["Alpha", "Beta", "Gamma"]


def regions(labels):
    atlas = read_volume(CASE / "atlas.nii.gz", np.float64)
    affine = np.array(atlas.grid.affine)
    points = np.argwhere(atlas.values) @ affine[:3, :3].T + affine[:3, 3]
    return list(regions_at(atlas, labels, points))


@pytest.mark.parametrize("path", sorted([*CASE.glob("*_lut.txt"), *CASE.glob("[fs][sc]*_*")]))
def test_each_tools_table_names_an_atlas_and_nodes(path):
    assert regions(read_region_names(path)) == np.repeat(NAMES, 4).tolist()
    assert list(read_nodes(path).index) == NAMES


def test_only_centroids_in_millimetres_are_coordinates(tmp_path):
    alpha = read_nodes(CASE / "schaefer_centroids.csv").loc["Alpha"]
    assert alpha.to_dict() == {"x": -20, "y": -30, "z": -10}
    assert list(read_nodes(CASE / "fsl_probabilistic.xml")) == []  # these count voxels
    (tmp_path / "colours.csv").write_text("name,R,G,B,A\nAlpha,1,2,3,0\nBeta,4,5,6,0\n")
    assert list(read_nodes(tmp_path / "colours.csv")) == []


XML = "<atlas><header><type>{}</type></header><data>{}</data></atlas>"
PLAIN, SPACED = ("A_1", "B_2"), ("Left pole", "Right pole")
LAYOUTS = {
    "aal.txt": ("FAG\tA_1\t3\nFAD\tB_2\t7\n", PLAIN),
    "mricron.txt": ("3 A_1 2001\n7 B_2 2002\n\n", PLAIN),
    "unsorted.txt": ("Our atlas\n\n7 B_2\n3 A_1\n", PLAIN),
    "networks.txt": ("3 Network 1\n7 Network 2\n", ("Network 1", "Network 2")),
    "colours.txt": ("3\tA_1   1 2 3 0 # old\n7\tB_2\t\t4 5 6 0\n", PLAIN),
    "tabs.txt": ("3\tLeft pole\t1\t2\t3\t0\n7\tRight pole\t4\t5\t6\t0\n", SPACED),
    "plain.csv": ("3,Left pole\n7,Right pole\n", SPACED),
    "itksnap.label": (
        '# IDX -R- -G- -B- -A-- VIS MSH LABEL\n  3 255 0 0  1 1 1 "Left pole"\n'
        '  7 0 255 0  0.5 1 1 "Right pole"\n',
        SPACED,
    ),
    "fsleyes.lut": ("3 0.1 0.2 0.3 Left pole\n7 0.4 0.5 1 Right pole\n", SPACED),
    "workbench.txt": ("Left pole\n3 1 2 3 255\nRight pole\n7 4 5 6 255\n", SPACED),
    "titled.csv": ("2 regions\nindex,name\n3,A_1\n7,B_2\n", PLAIN),
    "dseg.tsv": ("index\tname\tcolor\n3\tA_1\t#ff0000\n7\tB_2\t#00ff00\n", PLAIN),
    "fsl.xml": (
        XML.format("Label", '<label index="3">A_1</label><label index="7">B_2</label>'),
        PLAIN,
    ),
    "aal.xml": (
        XML.format(
            "Label",
            "<label><index>3</index><name>A_1</name></label>"
            "<label><index>7</index><name>B_2</name></label>",
        ),
        PLAIN,
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_other_layouts_give_their_values_and_names(name, tmp_path):
    text, names = LAYOUTS[name]
    (tmp_path / name).write_text(text)
    assert read_region_names(tmp_path / name) == dict(zip((3, 7), names, strict=True))
    assert tuple(read_nodes(tmp_path / name).index) == names


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "1 A\n2.5 B\n3 C\n4 D\n5\n", r"line 2: '2.5 B'\s+line 5: '5'"),
        ("a.csv", "number,side,structure\n1,L,pole\n2,R,pole\n", "no column named"),
        ("a.csv", "0,1,2\n1,0,3\n2,3,0\n", "no look-up table"),
        ("a.xml", "<atlas><data><label", "cannot be read as XML"),
        ("a.txt", "#N/A\tA\tfirst\n2\tB\tsecond\n", "no column named"),
        ("a.txt", "\tA\tfirst\n2\tB\tsecond\n", "no column named"),
        ("a.xml", "<scene/>", "not an FSL atlas"),
    ],
)
def test_what_is_no_lookup_table_is_refused(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    for reader in (read_region_names, read_nodes):
        with pytest.raises(BnspError, match=message):
            reader(tmp_path / name)


def test_a_value_with_no_row_is_named_beside_the_rows_with_no_voxel():
    with pytest.raises(BnspError, match=r"no row for the values 3, .*no voxel for the rows 4 \(C"):
        regions({0: "Unknown", 1: "A", 2: "B", 4: "C"})
