import io
import shutil
import subprocess

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

import bnsp_dask as bnsp
from bnsp_dask.numerics.paths import within_reach
from bnsp_dask.presentation.canvas import DOTS_PER_INCH, as_png
from bnsp_dask.spaces import space_of
from tests.cohorts import ids, participants
from tests.surfaces import COLUMNS, VERTICES, brain_models, cifti, write_meshes, write_overlay

AXIS = brain_models()
ROW = np.arange(VERTICES) // COLUMNS
BANK = (ROW >= 2) & (ROW < 6)  # 1 mm through the air from rows 18 to 21
THALAMUS = AXIS.name == "CIFTI_STRUCTURE_THALAMUS_LEFT"
PLANTED = THALAMUS | ((AXIS.name == "CIFTI_STRUCTURE_CORTEX_RIGHT") & BANK[AXIS.vertex])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A result of CIFTI, where age raises one bank of the right sulcus, and a thalamus."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("cifti")
    table = participants(rng, 40)
    values = rng.normal(size=(40, len(AXIS))) + 0.15 * np.outer(table["age"], PLANTED)
    cifti(values, AXIS).to_filename(stack := folder / "all.dscalar.nii")
    labels = np.where(AXIS.surface_mask, 1 + (ROW[AXIS.vertex] > 11), 0)
    cifti(labels, AXIS, labels=["???", "pre", "post"]).to_filename(folder / "a.dlabel.nii")
    options = {"subjects": ids(40), "mesh": write_meshes(folder), "atlas": folder / "a.dlabel.nii"}
    cohort = bnsp.ingest_surfaces(stack, table, folder / "cohort", **options)
    bnsp.fit_voxelwise(cohort, "age,snp1", folder / "maps", familywise=True, permutations=199)
    bnsp.export(folder / "maps", folder / "out")
    return folder


@pytest.mark.parametrize("seed", range(5))
def test_distances_within_a_reach_are_dijkstras(seed):
    graph = sparse.random_array((60, 60), density=0.04, rng=np.random.default_rng(seed))
    graph = (graph + graph.T).tocsr()
    arrays = graph.indptr.astype(np.int64), graph.indices.astype(np.int64), graph.data
    expected = dijkstra(graph)
    for apart in (0.0, 0.4):
        points, sources, distances = within_reach(*arrays, 1.2, apart)
        np.testing.assert_allclose(distances, expected[points, sources])
        chosen = np.unique(sources)
        assert len(points) == (expected[chosen] < 1.2).sum()
        assert expected[chosen].min(axis=0).max() <= apart
        assert (expected[np.ix_(chosen, chosen)] + 9 * np.eye(len(chosen))).min() >= apart


@pytest.mark.parametrize("sd", [None, 2.0])
def test_neighbours_are_never_across_a_sulcus_or_in_another_structure(sd, folder):
    space = space_of(cohort := bnsp.open_store(folder / "cohort"))
    among = np.arange(space.size) % 17 > 0
    structure, vertex = cohort.structure.values[among], cohort.vertex.values[among]
    matrices = [pooler.steps[0] for pooler in space.poolers(among, sd)]
    reaches = [1, 4] if sd else [1, 2, 4, 8, 16, 23]  # two sds, or the whole sheet
    for matrix, reach in zip([space.adjacency(among, 26), *matrices], reaches, strict=True):
        first, second = matrix.nonzero()
        assert (structure[first] == structure[second]).all()
        assert set(structure[first]) == set(structure if reach <= 8 else structure[vertex >= 0])
        farthest = np.abs(ROW[vertex[first]] - ROW[vertex[second]]).max()
        assert farthest == reach if reach <= 8 else 8 < farthest <= reach


def test_pooling_spreads_as_far_as_its_scales_say(folder):
    space = space_of(cohort := bnsp.open_store(folder / "cohort"))
    row, weights = ROW[cohort.vertex.values], sparse.eye_array(space.size)
    middle = space.point_at("left", 12 * COLUMNS + 6)
    for pooler, sd in zip(
        space.poolers(np.ones(space.size, bool), None)[:2], (1, 5**0.5), strict=True
    ):
        weights = pooler.steps[0] @ weights
        spread = np.average((row - 12) ** 2, weights=weights.toarray()[middle]) ** 0.5
        assert spread == pytest.approx(0.8 * sd, rel=0.15)  # the Gaussian is cut off at two sds


def test_clusters_have_areas_or_volumes_and_keep_to_their_bank(folder):
    maps = bnsp.open_store(folder / "maps")
    significant = maps.significant.sel(term="age").values
    assert significant[PLANTED].all()
    assert significant[~PLANTED].sum() < 0.1 * significant.sum()
    clusters = maps.bnsp.with_fdr(0.001).bnsp.clusters().set_index("structure")
    assert clusters["voxels"].to_dict() == {"thalamus_left": 64, "cortex_right": 48}
    assert clusters.loc["thalamus_left", "volume_mm3"] == pytest.approx(64 * 12)
    bank = clusters.loc["cortex_right"]
    assert (bank["area_mm2"], bank["peak_region"]) == (pytest.approx(4 * 11), "pre right")
    assert BANK[bank["vertex"]]
    assert np.isnan([bank["volume_mm3"], clusters.loc["thalamus_left", "area_mm2"]]).all()
    assert maps.familywise_p.sel(term="age").values[PLANTED].max() < 0.05
    regions = maps.bnsp.regions().query("term == 'age'").set_index("region")
    assert regions.loc["thalamus_left", "voxels_significant"] == 64


def test_a_slice_of_the_cohort_fits_and_exports_whole(folder, tmp_path):
    cohort = bnsp.open_store(folder / "cohort").bnsp.in_region("* right")
    bnsp.export(bnsp.fit_voxelwise(cohort, "age", tmp_path / "maps"), tmp_path / "out")
    image = nib.load(tmp_path / "out" / "term-age_stat-qvalue_statmap.dscalar.nii")
    assert image.header.get_axis(1) == AXIS
    assert image.get_fdata()[0, PLANTED & ~THALAMUS].max() < 0.01
    assert image.get_fdata()[0, THALAMUS].min() == 1


def test_the_report_draws_and_speaks_of_grayordinates(folder, tmp_path):
    bnsp.report(folder / "maps", tmp_path / "maps.html")
    page = (tmp_path / "maps.html").read_text()
    assert "Model averaging over 680 grayordinates" in page
    assert "of cortex_right" in page
    assert "mm²" in page
    with pytest.raises(bnsp.BnspError, match=r"use plots\.surfaces"):
        bnsp.plots.slices(folder / "maps", "age")


def test_a_mesh_far_from_the_origin_is_drawn_within_its_panels(folder):
    maps = bnsp.open_store(folder / "maps")
    figure = bnsp.plots.surfaces(maps.assign_coords(mesh_point=maps.mesh_point + 500), "age")
    pixels = imread(io.BytesIO(as_png(figure)))[::-1]

    def red_share(axes):
        (left, low), (right, high) = axes.bbox.corners()[[0, 3]] * DOTS_PER_INCH / figure.dpi
        part = pixels[int(low) : int(high), int(left) : int(right)]
        return np.mean(part[..., 0] > part[..., 2] + 0.2)

    shares = {axes.get_title(): red_share(axes) for axes in figure.axes[:4]}
    assert shares["cortex_right, from -x"] > 0.1 > 0.01 > shares["cortex_right, from +x"]


@pytest.mark.parametrize(("ending", "meshed"), [(".gii", True), (".mgz", False)])
def test_hemispheres_export_in_their_format_from_a_pipeline(ending, meshed, rng, tmp_path):
    table = participants(rng, 30)
    table.to_csv(tmp_path / "participants.tsv", sep="\t", index=False)
    (tmp_path / "ids.txt").write_text("\n".join(ids(30)))
    for side in "lr":
        values = rng.normal(3, 0.2, (30, VERTICES)) - 0.03 * np.outer(
            table["age"], BANK * (side == "r")
        )
        write_overlay(tmp_path / f"{side}h.thickness{ending}", values * (ROW > 0))
    write_meshes(tmp_path)
    (pipeline := tmp_path / "study.toml").write_text(f"""
        out = "out"
        [ingest.surfaces]
        files = "?h.thickness{ending}"
        subjects = "ids.txt"
        participants = "participants.tsv"
        {'mesh = "lh.surf.gii,rh.surf.gii"' if meshed else ""}
        [voxelwise.maps]
        terms = ["age"]
    """)
    maps = bnsp.open_store(bnsp.run(pipeline).loc["maps", "store"])
    expected = np.r_[np.ones(COLUMNS), maps.qvalue.values[0, maps.structure.values == "right"]]
    names = [path.name for path in tmp_path.glob("out/**/hemi-R_term-age_stat-qvalue_statmap.*")]
    assert {name.rpartition(".")[2] for name in names} == {"gii", ending[1:]}
    for path in tmp_path.glob("out/**/hemi-R_term-age_stat-qvalue_statmap.*"):
        image = nib.load(path)
        found = image.agg_data() if path.suffix == ".gii" else image.get_fdata().ravel()
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-30)
    assert len(maps.bnsp.clusters()) == meshed
    assert ("Vertices fitted", "552") in bnsp.info(maps).items()
    assert "significant vertices" in next(tmp_path.glob("out/**/maps/**/*.html")).read_text()


def workbench(*arguments):
    if not shutil.which("wb_command"):
        pytest.skip("needs Connectome Workbench")
    done = subprocess.run(["wb_command", *map(str, arguments)], capture_output=True, text=True)
    assert (done.returncode, "WARNING" in done.stderr) == (0, False), done.stderr
    return done.stdout


@pytest.mark.service
def test_workbench_reads_the_exports_and_finds_the_same_area(folder, tmp_path):
    maps, exported = bnsp.open_store(folder / "maps"), folder / "out"
    dense = exported / "term-age_stat-z_statmap.dscalar.nii"
    assert "CIFTI - Dense Scalar" in workbench("-file-information", dense)
    mean = float(workbench("-cifti-stats", dense, "-reduce", "MEAN"))
    assert mean == pytest.approx(maps.z_score.sel(term="age").values.mean(), rel=1e-5)
    numbers, metric = (
        exported / "term-age_stat-cluster_statmap.dscalar.nii",
        tmp_path / "r.func.gii",
    )
    workbench("-cifti-separate", numbers, "COLUMN", "-metric", "CORTEX_RIGHT", metric)
    area = workbench(
        "-metric-weighted-stats", metric, "-area-surface", folder / "rh.surf.gii", "-sum"
    )
    table = pd.read_csv(exported / "clusters.tsv", sep="\t").query("structure == 'cortex_right'")
    assert float(area) == pytest.approx((table["area_mm2"] * table["cluster"]).sum(), rel=1e-5)


@pytest.mark.real_data
def test_the_thalami_fit_and_workbench_reads_their_maps(cohorts, command, tmp_path):
    data = cohorts / "thalamus138"
    status, _ = command(
        *("ingest", "surfaces", *data.glob("*.mgz"), "--subjects", data / "subjects.txt"),
        *("--participants", data / "participants.tsv", "--out", tmp_path / "cohort"),
        *("--mesh", f"{data}/hemi-L.surf.gii,{data}/hemi-R.surf.gii"),
    )
    assert status == 0
    maps = bnsp.fit_voxelwise(tmp_path / "cohort", "age", tmp_path / "maps", adjust="sex")
    bnsp.export(maps, tmp_path / "out")
    metric = tmp_path / "out" / "hemi-L_term-age_stat-z_statmap.func.gii"
    assert "CortexLeft" in workbench("-file-information", metric)
    mean = float(workbench("-metric-stats", metric, "-reduce", "MEAN"))
    assert mean == pytest.approx(maps.z_score[0, :3936].values.mean(), rel=1e-5)
