import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bnsp_dask import BnspError
from bnsp_dask.cohort.genotypes import match_samples
from bnsp_dask.io.genotypes import read_genotypes
from tests.genotype_files import WITH_POSITIONS, Site, write_genotypes
from tests.io.strategies import junk

CALLS = {"0/0": 0, "0/1": 1, "1|0": 1, "1/1": 2, "0": 0, "1": 2, "./.": np.nan, "./1": np.nan}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("genotypes")


def as_raw(subjects, calls):
    """A and G are the alleles, and A is counted."""
    rows = [["FID", "IID", *(f"{name}_A(/G)" for name in calls)]]
    for subject, *row in zip(subjects, *calls.values(), strict=True):
        rows.append(["0", subject, *(str(CALLS[call]).replace("nan", "NA") for call in row)])
    return [" ".join(row) for row in rows]


def as_vcf(subjects, calls):
    return [
        "##fileformat=VCFv4.2",
        "##contig=<ID=1>",
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="">',
        "\t".join(["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *subjects]),
        *("\t".join([f"1\t1\t{name}\tG\tA\t.\t.\t.\tGT", *row]) for name, row in calls.items()),
    ]


@pytest.mark.parametrize(("name", "write"), [("g.raw", as_raw), ("g.vcf", as_vcf)])
@settings(max_examples=50)
@given(data=st.data(), newline=st.sampled_from(["\n", "\r\n"]))
def test_the_chosen_variants_read_back_for_the_chosen_alleles(folder, name, write, data, newline):
    ids = st.sampled_from(["7", "007", "NA", "sub-01", "1e3"])
    subjects = data.draw(st.lists(ids, min_size=1, unique=True))
    variants = st.sampled_from(["rs1", "rs11", "rs_1", "rs1_A", "1:100:G:A"])
    row = st.lists(st.sampled_from(list(CALLS)), min_size=len(subjects), max_size=len(subjects))
    calls = data.draw(st.dictionaries(variants, row, min_size=1))
    alleles = st.sampled_from(["", "=A", "=G"])
    chosen = data.draw(st.dictionaries(st.sampled_from(list(calls)), alleles, min_size=1))
    (folder / name).write_bytes(newline.join([*write(subjects, calls), ""]).encode())

    found_subjects, found = read_genotypes(folder / name, list(map("".join, chosen.items())))
    assert found_subjects == subjects
    assert [variant.name for variant in found] == list(chosen)
    for variant in found:
        counts = np.array([CALLS[call] for call in calls[variant.name]])
        flipped = chosen[variant.name] == "=G"
        assert variant.counted == ("G" if flipped else "A")
        np.testing.assert_array_equal(variant.dosages, 2 - counts if flipped else counts)


@given(header=st.sampled_from(["", "IID rs1_A\n", "IID rs1_A\na "]), body=junk)
def test_any_raw_file_gives_counts_or_is_refused(folder, header, body):
    (folder / "junk.raw").write_bytes((header + body).encode())
    with contextlib.suppress(BnspError):
        subjects, (variant,) = read_genotypes(folder / "junk.raw", ["rs1"])
        assert len(subjects) == len(variant.dosages)
        assert not ((variant.dosages < 0) | (variant.dosages > 2)).any()


@pytest.mark.parametrize("ending", WITH_POSITIONS)
@settings(max_examples=15)
@given(data=st.data())
def test_regions_choose_what_lies_in_them_in_order_and_once(folder, ending, data):
    # Around a boundary of the bins in which regions are filed.
    chromosomes, positions = st.sampled_from(["1", "11"]), st.integers(2**20 - 3, 2**20 + 3)
    counts = st.lists(st.sampled_from([0, 1, 2, np.nan]), min_size=2, max_size=2)
    drawn = data.draw(st.lists(st.tuples(counts, chromosomes, positions), min_size=1, max_size=8))
    sites = [Site(f"rs{number}", *each) for number, each in enumerate(drawn)]
    around = st.tuples(st.sampled_from(sites), st.integers(0, 3), st.integers(0, 3))
    regions = [
        (site.chromosome, site.position - before, site.position + after)
        for site, before, after in data.draw(st.lists(around, min_size=1, max_size=3))
    ]
    expected = {
        site.id: site.counts
        for chromosome, start, end in regions
        for site in sites
        if site.chromosome == chromosome and start <= site.position <= end
    }
    path = write_genotypes(folder / f"regions{ending}", ["a", "b"], sites)
    found = read_genotypes(path, [f"chr{c}:{start}-{end}" for c, start, end in regions]).variants
    assert [variant.name for variant in found] == list(expected)
    np.testing.assert_array_equal([variant.dosages for variant in found], list(expected.values()))


@settings(max_examples=50)
@given(request=junk | st.text("rs1:-=*?[]GA2", max_size=12))
def test_any_request_gives_variants_or_is_refused(folder, request):
    path = write_genotypes(folder / "one.vcf", ["a"], [Site("rs1", [1], "2", 1)])
    with contextlib.suppress(BnspError):
        assert [variant.name for variant in read_genotypes(path, [request]).variants] == ["rs1"]


@settings(max_examples=50)
@given(
    subjects=st.lists(st.sampled_from(["A", "1", "A_1", "1_A", "1_A_1"]), min_size=1, unique=True),
    family=st.sampled_from(["{}", "0", "fam", "f_1"]),
)
def test_samples_with_family_ids_go_to_their_own_subjects_or_are_refused(folder, subjects, family):
    samples = [f"{family.format(subject)}_{subject}" for subject in subjects]
    if set(samples) & set(subjects):
        return
    try:
        rows = match_samples(samples, set(subjects), folder)
    except BnspError:
        assert family not in ("{}", "0")
    else:
        assert rows == {subject: row for row, subject in enumerate(subjects)}
