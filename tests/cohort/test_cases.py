"""The files in tests/cases, through the command line, with the values that they must give."""

from pathlib import Path

import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_allclose

import bnsp_dask as bnsp
from bnsp_dask.cohort.opening import open_cohort
from bnsp_dask.options import TableChanges

pytestmark = pytest.mark.slow

CASES = Path(__file__).parents[1] / "cases"


class Case:
    """Runs commands in a case's folder, and writes elsewhere."""

    def __init__(self, command, scratch):
        self.command, self.cohort, self.result = command, scratch / "c", scratch / "r"

    def try_ingest(self, line):
        table = "" if "--participants" in line else " --participants participants.tsv"
        return self.command("ingest", *(line + table).split(), "--out", self.cohort, "--overwrite")

    def ingest(self, line):
        status, printed = self.try_ingest(line)
        assert status == 0, printed
        return bnsp.open_store(self.cohort)

    def refusal(self, line):
        status, printed = self.try_ingest(line)
        assert status == 2, printed
        return printed

    def try_fit(self, analysis, line):
        return self.command(
            analysis, self.cohort, *line.split(), "--out", self.result, "--overwrite"
        )

    def fit(self, line):
        status, printed = self.try_fit("voxelwise", line)
        assert status == 0, printed
        return bnsp.open_store(self.result).load()

    def column(self, name):
        return bnsp.open_store(self.cohort, "participants")[name].values


@pytest.fixture
def case(command, tmp_path, monkeypatch):
    def enter(name):
        monkeypatch.chdir(CASES / name)
        return Case(command, tmp_path)

    return enter


def test_missing_codes(case):
    at = case("missing-codes")
    at.ingest("table features.tsv")
    status, printed = at.try_fit("voxelwise", "--terms iq")
    assert status == 2
    assert "--missing -9999" in printed
    assert printed.count(": -9999") == 2
    at_fit = at.fit("--terms iq --missing -9999")
    at.ingest("table features.tsv --missing -9999,-9")
    declared = at.fit("--terms iq")
    at.ingest("table features.tsv --participants participants_na.tsv")
    assert declared.equals(at.fit("--terms iq"))
    assert declared.equals(at_fit)
    assert declared.attrs["subjects_used"] == 28
    assert_allclose(declared.estimate[0, 0] * 28 / 29, 0.008566, atol=1e-6)  # shrunk as by g = n

    at.ingest("connectomes conn.npz")
    assert "--missing dx=-9." in at.try_fit("network", "--response dx")[1]
    at.try_fit("network", "--response dx --missing -9 --warmup 10 --draws 10")
    fitted = bnsp.open_store(at.result).attrs
    assert (fitted["classes"], fitted["subjects_used"]) == (["1", "2"], 28)


def test_site_codes(case):
    at = case("site-codes")
    at.ingest("table features.tsv")
    maps = at.fit("--terms dx --adjust site")
    assert maps.pip.item() < 0.11
    assert not maps.significant.any()
    assert at.fit("--terms dx --adjust site --numeric site").pip.item() > 0.9999


@pytest.mark.parametrize(
    "files",
    ["sub-0?_dsi.connectivity.mat", "sub-0?_qsirecon.mat --key atlas_Toy_count_end_connectivity"],
)
def test_mat_region_names(files, case):
    at = case("mat-region-names")
    cohort = at.ingest(f"connectomes {files}")
    assert list(cohort.node.values) == ["L_front", "L_temp", "R_front", "R_temp"]
    assert_allclose(cohort.weight, [[10, 20, 30, 40, 50, 60]] * 2)
    cohort = at.ingest(f"connectomes {files} --nodes nodes_sorted_otherwise.tsv")
    assert_allclose(cohort.weight.sel(edge="L_front--R_front"), 20)


def test_covariates_in_features(case):
    at = case("covariates-in-features")
    expected = at.ingest("table roi_only.csv --participants subjects.txt").load()
    assert expected.sizes["voxel"] == 6
    assert at.ingest("table roi_table.csv --participants subjects.txt").equals(expected)
    both = "table roi_table.csv --participants roi_table.csv"
    assert "--features" in at.refusal(both)
    for choice in ("--columns Age,Sex", "--features ?CC,FX,CST*"):
        cohort = at.ingest(f"{both} {choice}")
        assert cohort.equals(expected)
        assert cohort.attrs["columns"] == ["Age", "Sex"]


@pytest.mark.parametrize("file", ["study.raw", "study.pgen"])
def test_plink2_files(file, case):
    at = case("plink2-files")
    for at_ingest, at_fit in (("dominant", None), ("additive", "dominant")):
        at.ingest(f"table features.tsv --genotypes {file} --variants rs1 --coding {at_ingest}")
        coded = open_cohort(at.cohort, None, TableChanges(coding=at_fit)).participants.table
        assert_allclose(coded["rs1"], [0, 1, 1, 0, nan])
    assert_allclose(at.column("rs1"), [2, 1, 0, 2, nan] if "raw" in file else [0, 1, 2, 0, nan])


def test_surface_as_volume(case):
    at = case("surface-as-volume")
    printed = at.refusal("images lh.thickness.stack.mgz --subjects subjects.txt")
    assert "surface" in printed
    assert "bnsp ingest surfaces" in printed


def test_soft_mask(case):
    at, line = case("soft-mask"), "images sub-0?.nii.gz --mask mask_spline.nii.gz"
    assert "--mask-threshold" in at.refusal(line)
    assert at.ingest(f"{line} --mask-threshold 0.5").sizes["voxel"] == 64


def test_hole_not_named(case):
    at = case("hole-not-named")
    cohort = at.ingest("images all_FA.nii.gz --subjects subjects.txt")
    scans = [line for line in bnsp.info(cohort).items() if line[0].startswith("Scan ")]
    assert scans[0][0] == "Scan sub-20"
    assert scans[0][1].startswith("lacks 27 of 64 voxels")
    assert (at.fit("--terms age").n_subjects == 19).sum() == 27


@pytest.mark.parametrize(
    ("table", "age"),
    [
        ("enigma_cov.csv", "Age"),
        ("abide_style.csv", "AGE_AT_SCAN"),
        ("ukb_style.csv", "_column0"),
        ("adni_style.csv", "AGE"),
        ("plink.covar", "age"),
    ],
)
def test_id_column_names(table, age, case):
    at = case("id-column-names")
    cohort = at.ingest(f"table lh.aparc.thickness.tsv aseg.volume.tsv --participants {table}")
    assert list(cohort.subject.values) == ["sub-01", "sub-02", "sub-03"]
    values = cohort.value.swap_dims(voxel="feature")
    assert_allclose(values.sel(feature="lh_cuneus_thickness"), [1.9, 2.0, 1.8])
    assert_allclose(values.sel(feature="Left-Hippocampus"), [4100.5, 3900.2, 4300.7])
    assert_allclose(at.column(age), [31, 42, 53])


def test_lookup_tables(case):
    at, names = case("lookup-tables"), ["Alpha", "Beta", "Gamma"]
    for table in ("freesurfer_lut.txt", "schaefer_order.txt", "enigma_lut.txt", "fsl_*.xml"):
        table = next(Path().glob(table))
        cohort = at.ingest(f"images sub-01.nii.gz --atlas atlas.nii.gz --atlas-labels {table}")
        assert list(cohort.region.values) == list(np.repeat(names, 4))
    for table in ("mrtrix_lut.txt", "schaefer_centroids.csv"):
        cohort = at.ingest(f"connectomes sub-01_connectome.csv --nodes {table}")
        assert list(cohort.node.values) == names
        assert_allclose(cohort.weight, [[5, 6, 7]])
    assert [cohort[axis].values[0] for axis in "xyz"] == [-20, -30, -10]


def test_long_tract_profiles(case):
    at, line = case("long-tract-profiles"), "table nodes.csv --participants subjects.csv"
    assert "from fa, md, as in --features fa" in at.refusal(line)
    cohort = at.ingest(f"{line} --features fa")
    first = np.array([0.400, 0.401, 0.402, 0.410, 0.411, 0.412])
    assert_allclose(cohort.value, [first, first + 0.1], rtol=1e-6)
    assert list(cohort.feature.values[2:4]) == ["Left Arcuate_2", "Right Arcuate_0"]


@pytest.mark.parametrize(("file", "name"), [("doubled.vcf", "rs1"), ("no_ids.vcf", "22:1000:G:A")])
def test_plink_vcf_ids(file, name, case):
    at = case("plink-vcf-ids")
    cohort = at.ingest(f"table features.tsv --genotypes {file} --variants {name}")
    assert open_cohort(cohort).participants.table[name].to_dict() == {"K101": 1, "K102": 2}


@pytest.mark.parametrize(
    "line",
    ["images smwp1*.nii.gz", "images SiteA_*.nii.gz --participants participants_numeric.tsv"],
)
def test_ids_in_file_names(line, case):
    assert_allclose(case("ids-in-file-names").ingest(line).value.mean("voxel"), [1, 2])


def test_cifti_pconn(case):
    cohort = case("cifti-pconn").ingest("connectomes sub-01_boldmap.pconn.nii")
    assert list(cohort.node.values) == ["A", "B", "C"]
    assert_allclose(cohort.weight, [[0.2, 0.3, 0.4]], rtol=1e-6)


def test_afni_brik(case):
    cohort = case("afni-brik").ingest("images sub-01+tlrc.*")
    assert cohort.sizes["voxel"] == 8
    assert [cohort.bnsp.at(x=x, y=1, z=-1).value.values[0] for x in (1, -1)] == [1, 2]


def test_labelled_missing_region(case):
    cohort = case("labelled-missing-region").ingest("connectomes sub-0?.csv --nodes nodes.tsv")
    assert_allclose(cohort.weight, [[1, 2, nan, 3, nan, nan], [4, nan, 5, nan, 6, nan]])


def test_vague_messages(case):
    at = case("vague-messages")
    assert "2 volumes" in (printed := at.refusal("images all_FA.nii.gz"))
    assert "--subjects" in printed
    stack = "images all_FA.nii.gz --subjects subjects.txt"
    printed = at.refusal(f"{stack} --atlas atlas.nii.gz --atlas-labels labels.tsv")
    assert "no row for the values 4, and the atlas has no voxel for the rows 3" in printed
    assert "A to B" in at.refusal("connectomes sub-01.csv --transform fisher-z")
