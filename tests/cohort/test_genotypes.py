import logging

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed

import bnsp_dask as bnsp
from bnsp_dask.cohort.genotypes import read_dosages
from bnsp_dask.cohort.participants import read_participants
from bnsp_dask.io.genotypes import read_genotypes
from bnsp_dask.options import split_names
from bnsp_dask.storage.opening import open_whole
from tests.cohorts import participants, symmetric
from tests.genotype_files import WRITERS, Site, write_genotypes
from tests.voxelwise.oracle import brute_force

SUBJECTS = [f"{n:02}" for n in range(30, 1, -1)]  # not the table's order, and without sub-01
COUNTS = np.random.default_rng(0).binomial(2, 0.45, (29, 2)).astype(float)
COUNTS[[4, 9], 0] = np.nan


def write_vcf(path, records):
    lines = [
        "##fileformat=VCFv4.2\n##contig=<ID=1>",
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="">',
        '##FORMAT=<ID=DS,Number=1,Type=Float,Description="">',
        "\t".join(["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *SUBJECTS]),
        *(
            "\t".join(["1", "1", name, "G", alt, ".", ".", ".", *cells])
            for name, alt, cells in records
        ),
    ]
    path.write_text("\n".join(lines) + "\n")


@pytest.fixture
def files(tmp_path):
    labels = {
        "iid": SUBJECTS,
        "sid": ["rs1", "rs_2"],
        "allele_1": ["A", "A"],
        "allele_2": ["G", "G"],
    }
    to_bed(tmp_path / "g.bed", COUNTS, properties=labels)
    raw = pd.DataFrame(COUNTS, columns=["rs1_A", "rs_2_A"]).assign(IID=SUBJECTS, FID=0)
    raw.to_csv(tmp_path / "g.raw", sep=" ", na_rep="NA", index=False)
    calls = pd.DataFrame(COUNTS).map(lambda n: {0: "0/0", 1: "1|0", 2: "1/1"}.get(n, "./."))
    records = [("rs1", "A", ["GT", *calls[0]]), ("rs_2", "A", ["GT", *calls[1]])]
    records += [
        ("rs3", "A,T", ["GT", *["1/2"] * 29]),
        ("rs4", "A", ["GT:DS", "./.:.", *["0/1:0.8"] * 28]),
    ]
    write_vcf(tmp_path / "g.vcf", records)
    return tmp_path


@pytest.mark.parametrize("name", ["g.bed", "g.raw", "g.vcf"])
def test_every_format_gives_the_same_counts(name, files):
    subjects, variants = read_genotypes(files / name, ["rs1", "rs_2"])
    assert (subjects, [each.counted for each in variants]) == (SUBJECTS, ["A", "A"])
    np.testing.assert_array_equal(np.transpose([each.dosages for each in variants]), COUNTS)
    with pytest.raises(bnsp.BnspError, match="has no variant rs9"):
        read_genotypes(files / name, ["rs9"])


def test_dosages_other_alleles_and_what_cannot_be_counted(files):
    dosage, flipped = read_genotypes(files / "g.vcf", ["rs4", "rs1=G"])[1]
    np.testing.assert_array_equal(dosage.dosages[:2], [np.nan, 0.8])
    np.testing.assert_array_equal(flipped.dosages, 2 - COUNTS[:, 0])
    (files / "g.bed").write_bytes((files / "g.bed").read_bytes()[:-3])
    for name, request, message in (
        ("g.vcf", "rs3", "several alternative alleles"),
        ("g.vcf", "rs1=T", "allele A and G, not T"),
        ("g.raw", "rs1=G", "does not name the other"),
        ("g.bed", "rs1", "is it whole"),
    ):
        with pytest.raises(bnsp.BnspError, match=message):
            read_genotypes(files / name, [request])


@pytest.mark.parametrize(
    ("coding", "codes"),
    [
        ("additive", [[0], [1], [2]]),
        ("dominant", [[0], [1], [1]]),
        ("recessive", [[0], [0], [1]]),
        ("genotypic", [[0, 0], [1, 0], [0, 1]]),
    ],
)
def test_a_fit_codes_the_variant_imputes_its_missing_calls_and_says_so(coding, codes, files, rng):
    table = participants(rng, 30)
    features = pd.DataFrame({"f": rng.normal(size=30).astype(np.float32)}, table["participant_id"])
    genetics = {"genotypes": files / "g.bed", "variants": "rs1=A", "coding": coding}
    cohort = bnsp.ingest_table(features, table, files / "c", **genetics)
    assert bnsp.open_store(files / "c", "participants").rs1.isnull().sum() == 3
    with pytest.warns(bnsp.StatisticalWarning):
        maps = bnsp.fit_voxelwise(cohort, "rs1", files / "m", inclusion=0.5, spatial=False)
    assert maps.attrs["left_out"] == {"no rs1": 1}
    assert bnsp.info(maps)["Variants"] == f"rs1 (counts A, {coding}; imputed calls: 2)"
    coded = pd.DataFrame(codes).reindex(COUNTS[::-1, 0])
    terms, values = coded.fillna(coded.mean()).to_numpy(), cohort.value.values[1:, 0].astype(float)
    expected = brute_force(terms, [len(codes[0])], terms[:, :0], values, 29, 0.5)[1]
    np.testing.assert_allclose(maps.effect_mean[:, 0], expected)


@pytest.mark.filterwarnings("ignore::bnsp_dask.ConvergenceWarning")
def test_prediction_needs_the_fits_allele_and_transform(files, rng):
    table = participants(rng, 30)
    matrices = dict(zip(table["participant_id"], symmetric(rng.random((30, 6))), strict=True))

    def ingest(name, **options):
        return bnsp.ingest_connectomes(
            matrices, table, files / name, genotypes=files / "g.vcf", **options
        )

    fit = bnsp.fit_network(ingest("a", variants="rs1"), "age", files / "r", adjust="rs1", draws=20)
    assert bnsp.predict(fit, files / "a").prediction.count() == 29
    with pytest.raises(bnsp.BnspError, match="variants='rs1=A'"):
        bnsp.predict(fit, ingest("b", variants="rs1=G"))
    with pytest.raises(bnsp.BnspError, match="this with log1p"):
        bnsp.predict(fit, ingest("c", variants="rs1", transform="log1p"))


def join(path, subjects, variants="rs1"):
    table = pd.DataFrame({"age": 30}, subjects)
    return read_dosages(table.index, table.columns, path, split_names(variants), "additive")


@pytest.mark.parametrize("ending", WRITERS)
@pytest.mark.parametrize(
    ("counts", "carriers"),
    [([0, 1, 2, 0, np.nan], [0, 1, 1, 0, np.nan]), ([2, 1, 0, 2, 2], [0, 1, 1, 0, 0])],
)
def test_every_format_shows_who_carries_the_minor_allele(ending, counts, carriers, tmp_path):
    people = [f"K10{n}" for n in range(1, 6)]
    path = write_genotypes(tmp_path / f"g{ending}", people, [Site("rs1", counts)])
    table, described, _ = join(path, people)
    assert described["rs1"]["counted"] == ("G" if ending == ".raw" else "A")
    np.testing.assert_array_equal(table.rs1, 2 - np.array(counts) if ending == ".raw" else counts)
    minor = 2 - table.rs1 if described["rs1"].get("major") else table.rs1
    np.testing.assert_array_equal(np.minimum(minor, 1), carriers)


@pytest.mark.parametrize(
    ("name", "counts", "alleles", "request_", "is_major"),
    [
        ("g.vcf", [0, 2, 2], "GA", "rs1", True),  # though the table's one subject lacks it
        ("g.vcf", [2, 0, 0], "GA", "rs1", False),
        ("g.vcf", [0, 2, 2], "GA", "rs1=A", False),
        ("g.vcf", [2, 0, 0], "GA", "rs1=G", False),
        ("g.vcf", [0, 2, np.nan], "GA", "rs1", False),
        ("g.vcf", [0, 2, np.nan], "AG", "rs1", True),
        ("g.raw", [0, 2, np.nan], "GA", "rs1", False),
        ("g.vcf", [np.nan] * 3, "AG", "rs1", False),
    ],
)
def test_a_major_allele_is_marked_unless_it_was_asked_for(
    name, counts, alleles, request_, is_major, tmp_path
):
    path = write_genotypes(tmp_path / name, list("abc"), [Site("rs1", counts, "1", 1, *alleles)])
    description = join(path, ["a"], request_)[1]["rs1"]
    assert list(description) == ["counted", "other", "coding", "major"][: 4 if is_major else 3]
    assert description.get("major", True) is True


@pytest.mark.parametrize(
    ("samples", "subjects", "expected"),
    [
        ("K103_K103 K101_K101 K102_K102", "K101 K102", [1, 2]),
        ("0_K102 fam3_K101 fam_3_K103", "sub-K101 sub-K102 sub-K103", [1, 0, 2]),
        ("A_1_A_1 0_B_1 1_1", "1 A_1 B_1", [2, 0, 1]),
        ("A_1_A_1 2_2 x", "1 2", [np.nan, 1]),
        ("sub-1_sub-1 2 x", "1 2", [0, 1]),
        ("f_1 1 2", "1 2", [1, 2]),
        ("x a x", "a", [1]),
    ],
)
def test_samples_are_matched_to_subjects(samples, subjects, expected, tmp_path):
    path = write_genotypes(tmp_path / "g.pgen", samples.split(), [Site("rs1", [0, 1, 2])])
    table, _, genotyped = join(path, subjects.split())
    np.testing.assert_array_equal(table.rs1, expected)
    assert genotyped == set(table.rs1.dropna().index)


@pytest.mark.parametrize(
    ("samples", "subjects", "message"),
    [
        ("f1_a f2_a", "a", "a has 2 samples: f1_a, f2_a"),
        ("a a", "a", "a has 2 samples"),
        ("a sub-a", "a", "a has 2 samples: a, sub-a"),
        ("f_A_1 x", "A_1 1", "f_A_1 could be A_1 or 1"),
        ("a f_b", "a b", "f_b may be b with a family id, but others, such as a, have none"),
        ("a_1 b_1", "a b", "No subject of"),
    ],
)
def test_a_doubtful_match_is_refused(samples, subjects, message, tmp_path):
    path = write_genotypes(tmp_path / "g.pgen", samples.split(), [Site("rs1", [0, 1])])
    with pytest.raises(bnsp.BnspError, match=message):
        join(path, subjects.split())


def test_ingest_reads_doubled_ids_and_a_listed_variant_with_no_id(tmp_path, caplog, monkeypatch):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "bnsp_dask")
    write_genotypes(tmp_path / "g.vcf", ["K101_K101", "K102_K102"], [Site(".", [1, 2])])
    (tmp_path / "snps.txt").write_text("22:1000:G:A\n")
    table = pd.DataFrame({"participant_id": ["K101", "K102"], "age": [30, 40]})
    features = pd.DataFrame({"fa": [0.4, 0.5]}, table["participant_id"])
    bnsp.ingest_table(features, table, tmp_path / "c", genotypes="g.vcf", variants="snps.txt")
    stored = read_participants(open_whole(tmp_path / "c", "table cohort"))
    np.testing.assert_array_equal(stored["22:1000:G:A"], [1, 2])
    assert "FID_IID (2): K101_K101 is K101" in caplog.text


@pytest.mark.real_data
def test_607_real_variants_read_the_same_from_all_three_formats(cohorts):
    folder = cohorts / "formats" / "genotypes"
    names = pd.read_csv(folder / "LCT.bim", sep="\t", header=None)[1]
    subjects, from_raw = read_genotypes(folder / "LCT.raw", names)
    assert len(from_raw) == 607
    for name in ("LCT.bed", "LCT.vcf.gz"):
        people, variants = read_genotypes(
            folder / name, [f"{v.name}={v.counted}" for v in from_raw]
        )
        assert people == subjects
        np.testing.assert_array_equal([v.dosages for v in variants], [v.dosages for v in from_raw])
