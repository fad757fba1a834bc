import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bnsp_dask import BnspError
from bnsp_dask.io.genotypes import read_genotypes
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
        assert len(set(subjects)) == len(variant.dosages)
        assert not ((variant.dosages < 0) | (variant.dosages > 2)).any()
