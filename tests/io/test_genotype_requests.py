import numpy as np
import pytest

from bnsp_dask import BnspError
from bnsp_dask.io.genotypes import choosing, expand_lists, read_genotypes
from tests.genotype_files import WITH_POSITIONS, Site, write_genotypes

SAMPLES = ["a", "b", "c"]
SITES = [
    Site("rs4680", [0, 1, 2], "22", 1000),
    Site("rs461", [1, 1, 0], "22", 1500),
    Site(".", [2, 0, 0], "22", 2000, "C", "T"),
    Site("rs7", [0, 0, 1], "22", 3000, "G", "A"),
    Site("rs7", [1, 0, 0], "22", 3000, "G", "T"),
    Site("ins", [0, 1, 0], "22", 4000, "A", "AT"),
    Site("del", [0, 2, 0], "22", 4000, "AT", "A"),
    Site("22:1500", [0, 2, 1], "22", 5000),  # an id from another build
    Site("rs9", [2, 2, 1], "chrX", 1000),
    Site("HLA_A*01", [0, 0, 2], "06", 1),
    Site("HLA_A*01:01", [0, 2, 2], "06", 2),
]


@pytest.fixture(scope="module", params=WITH_POSITIONS)
def path(request, tmp_path_factory):
    return write_genotypes(tmp_path_factory.mktemp("g") / f"g{request.param}", SAMPLES, SITES)


def test_requests_choose_and_name_the_same_variants_in_every_format(path):
    for requests, expected in {
        "rs46*": {"rs4680": 0, "rs461": 1},
        "rs46?": {"rs461": 1},
        "rs461 rs46* 22:1000": {"rs461": 1, "rs4680": 0},
        "chr22:1000:A:G": {"rs4680": 0},
        "22:1000-2000": {"rs4680": 0, "rs461": 1, "22:2000:C:T": 2},
        "22:2000:t:c": {"22:2000:C:T": 2},
        "22:3000:G:T": {"rs7": 4},
        "22:3000": {"22:3000:G:A": 3, "22:3000:G:T": 4},
        "22:4000:AT:A": {"del": 6},
        "22:1500": {"22:1500": 7},
        "X:1000": {"rs9": 8},
        "23:1-999999999999": {"rs9": 8},
        "HLA_A*01 6:2": {"HLA_A*01": 9, "HLA_A*01:01": 10},
    }.items():
        found = read_genotypes(path, requests.split()).variants
        assert [(v.name, list(v.dosages)) for v in found] == [
            (name, SITES[row].counts) for name, row in expected.items()
        ], requests


def test_any_request_for_one_variant_may_name_the_allele(path):
    for requests in ("22:1000=G", "22:1000:G:A=G", "22:900-1100=G", "rs468*=G", "rs46* rs4680=G"):
        variant = read_genotypes(path, requests.split()).variants[0]
        assert variant[:3] == ("rs4680", "G", "A"), requests
        assert variant.allele_named
        np.testing.assert_array_equal(variant.dosages, [2, 1, 0])


def test_every_faulty_request_is_listed(path):
    faults = {
        "rs7": "Choose by position and alleles: 22:3000:G:A, 22:3000:G:T",
        "rs46*=A": "rs46* matches 2 variants",
        "rs9=A X:1000=G": "rs9 is to count both A and G",
        "ins=C": "ins has the allele AT and A, not C",
        "rs0 rs0* 21:1000 22:1000:G:T": "no variant rs0, rs0*, 21:1000, 22:1000:G:T",
        "22:2000-1000": "start comes first",
        "snps.txt": "Nor is there a file snps.txt",
    }
    with pytest.raises(BnspError) as refusal:
        read_genotypes(path, " ".join(faults).split())
    for fault in faults.values():
        assert fault in str(refusal.value)


@pytest.mark.parametrize("ending", [".vcf", ".raw"])
def test_records_that_nothing_tells_apart_are_refused(ending, tmp_path):
    path = write_genotypes(tmp_path / f"g{ending}", SAMPLES, [SITES[0], *SITES[:2]])
    assert len(read_genotypes(path, ["rs461"]).variants) == 1
    with pytest.raises(BnspError, match="no position or allele tells them apart"):
        read_genotypes(path, ["rs4680"])


def test_a_raw_file_takes_wildcards_but_no_positions(tmp_path):
    path = write_genotypes(tmp_path / "g.raw", SAMPLES, SITES)
    found = read_genotypes(path, ["22:1500", "rs46*"]).variants
    assert [variant.name for variant in found] == ["22:1500", "rs4680", "rs461"]
    with pytest.raises(BnspError, match=r"\.raw file has no positions"):
        read_genotypes(path, ["22:1000"])


def test_too_many_variants_are_refused_before_the_rest_is_read(tmp_path, monkeypatch):
    path = write_genotypes(tmp_path / "g.vcf", SAMPLES, SITES[:3])
    path.write_text(path.read_text() + "22\tdamaged\n")
    with pytest.raises(BnspError, match="more than 5,000 variants"):
        read_genotypes(path, [f"rs{n}" for n in range(5001)])
    monkeypatch.setattr(choosing, "MOST_VARIANTS", 2)
    with pytest.raises(BnspError, match="more than 2 variants"):
        read_genotypes(path, ["*"])


def test_a_list_file_stands_for_its_lines(tmp_path):
    (tmp_path / "snps").write_bytes(b"# COMT\r\nrs4680=G\r\n\r\n  22:1-9 \r\n")
    (tmp_path / "empty").write_text("# none\n")
    (tmp_path / "rs1").mkdir()
    indel = "22:1:A:" + "T" * 5000
    assert expand_lists(["rs1", "snps", indel], tmp_path) == ["rs1", "rs4680=G", "22:1-9", indel]
    assert expand_lists([str(tmp_path / "snps")], tmp_path / "rs1") == ["rs4680=G", "22:1-9"]
    with pytest.raises(BnspError, match="list none"):
        expand_lists(["empty"], tmp_path)
