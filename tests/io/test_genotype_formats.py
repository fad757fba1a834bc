import gzip
import logging
import os
import tracemalloc

import numpy as np
import pyarrow
import pytest
from bgen import BgenWriter
from numpy import nan
from pgenlib import PgenWriter

from bnsp_dask import BnspError
from bnsp_dask.io.genotypes import choosing, read_genotypes
from tests.genotype_files import (
    WRITERS,
    Site,
    write_genotypes,
    write_pgen_companions,
    write_vcf_cells,
)

SAMPLES = ["a", "b", "c"]
SITES = [Site("rs1", [0, 1, 2]), Site("rs2", [2, nan, 0], position=2000)]


def dosages(path, request="rs1"):
    (variant,) = read_genotypes(path, [request]).variants
    return variant.dosages


def vcf(folder, cells, chromosome="X"):
    return write_vcf_cells(folder / "g.vcf", SAMPLES, [(Site("rs1", [], chromosome), cells)])


@pytest.mark.parametrize(
    ("chromosome", "cells", "expected"),
    [
        ("X", "GT 1 0 0/1", [2, 0, 1]),
        ("X", "GT:DS 1:1 0:0.1 0/1:0.9", [2, 0.2, 0.9]),
        ("X", "GT:DS .:0.4 1:. ./.:0.4", [0.8, 2, 0.4]),
        ("X", "GT:DS 1:1.9 0:0.1 0/1:0.9", [1.9, 0.1, 0.9]),  # doubled by their writer
        ("X", "GT:DS:GP .:0.4:0.6,0.4,0 .:0.4:0.6,0.4 1:1:.", [0.4, 0.8, 2]),
        ("X", "DS:HDS 0.9:0.9 0.9:0.4,0.5 .:.", [1.8, 0.9, nan]),
        ("X", "GP 0.1,0.9 0.1,0.2,0.7 .", [1.8, 1.6, nan]),
        ("chrY", "DS 1 0.25 .", [2, 0.5, nan]),
        ("1", "GT:DS .:0.4 0/1:1 .:1.6", [0.4, 1, 1.6]),
        ("1", "GP 0,0,0 0.33,0.33,0.33 0,0,1", [nan, 1, 2]),
        ("1", "GT:GP ./.:0,0.5,0.5 ./.:1,0,0 ./.:.", [1.5, 0, nan]),
        ("1", "GT:GP 0/1:30,0,30 0/0:0,30,60 ./.:.", [1, 0, nan]),
    ],
)
def test_a_vcf_counts_from_0_to_2_whatever_the_field_and_ploidy(
    chromosome, cells, expected, tmp_path
):
    np.testing.assert_allclose(dosages(vcf(tmp_path, cells, chromosome)), expected)


def test_dosages_on_x_with_no_sign_of_ploidy_get_a_note(tmp_path, caplog):
    np.testing.assert_array_equal(dosages(vcf(tmp_path, "DS 1 0 2")), [1, 0, 2])
    assert "who has one X" in caplog.text


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("GP 0,30,60 30,0,30 60,30,0", "phred-scaled"),
        ("GP -0.1,-1,-3 0,-2,-4 0,-2,-4", "not probabilities"),
        ("DP 3 4 5", "no calls"),
        ("GT 0/2 0/0 0/1", "an allele that it does not list"),
        ("GT:DS 0/1:2.5 0/0:0 0/0:0", "outside 0 to 2"),
        ("GT:DS 1:1.4 1:0.9 0/0:0", "outside 0 to 2"),
        ("GT 0/1 0/1", "is it whole"),
    ],
)
def test_a_vcf_record_that_gives_no_counts_is_refused(cells, message, tmp_path):
    with pytest.raises(BnspError, match=message):
        dosages(vcf(tmp_path, cells))


def test_a_vcf_with_a_faulty_header_is_refused(tmp_path):
    path = vcf(tmp_path, "DS 0 1 2", "1")
    text = path.read_text()
    for faulty, message in (
        (text.replace("ID=DS", "ID=XX"), "should declare as Type=Float"),
        (text.replace("\tb\t", "\ta\t"), "no sample named twice"),
        (text.replace("\tFORMAT\ta\tb\tc", "").replace("\tDS\t0\t1\t2", ""), "no calls"),
    ):
        path.write_text(faulty)
        with pytest.raises(BnspError, match=message):
            dosages(path)


@pytest.mark.parametrize(
    ("phased", "ploidy", "probabilities", "expected"),
    [
        (False, [2, 2, 2], [[0.7, 0.2, 0.1], [0, 0, 1], [nan] * 3], [1.6, 0, nan]),
        (False, [1, 2, 1], [[0.9, 0.1, nan], [0, 1, 0], [nan] * 3], [1.8, 1, nan]),
        (False, [1, 1, 1], [[1, 0], [0.25, 0.75], [0, 1]], [2, 0.5, 0]),
        (True, [2, 2, 2], [[0.9, 0.1, 0.5, 0.5], [0, 1, 0, 1], [nan] * 4], [1.4, 0, nan]),
        (True, [1, 2, 1], [[0.9, 0.1, nan, nan], [1, 0, 0, 1], [nan] * 4], [1.8, 1, nan]),
    ],
)
def test_a_bgen_counts_its_first_allele(phased, ploidy, probabilities, expected, tmp_path):
    with BgenWriter(tmp_path / "g.bgen", 3, SAMPLES) as file:
        values = np.array(probabilities, dtype=float)
        file.add_variant("v", "rs1", "X", 1, ["A", "G"], values, np.uint8(ploidy), phased, 16)
        file.add_variant("w", "rs2", "X", 2, ["A", "G", "T"], np.eye(6)[:3])
    np.testing.assert_allclose(dosages(tmp_path / "g.bgen"), expected, atol=1e-4)
    np.testing.assert_allclose(dosages(tmp_path / "g.bgen", "v"), expected, atol=1e-4)
    with pytest.raises(BnspError, match="several alternative alleles for rs2"):
        dosages(tmp_path / "g.bgen", "rs2")


def test_a_bgens_samples_are_those_of_its_sample_file(tmp_path):
    path, beside = write_genotypes(tmp_path / "g.bgen", SAMPLES, SITES), tmp_path / "g.sample"
    for text in (
        "ID_1 ID_2 missing\n0 0 0\nf x 0\nf y 0\nf z 0\n",
        "ID missing\n0 0\nx 0\ny 0\nz 0\n",
        "ID sex\n0 D\nx 1\ny 2\nz 1\n",
    ):
        beside.write_text(text)
        assert read_genotypes(path, ["rs1"]).samples == ["x", "y", "z"]
    for text, message in (
        ("ID\n0\na\nb\n", "lists 2 samples, but .* has 3"),
        ("ID\n0\nb\na\nc\n", "in another order"),
        ("a\nb\nc\n", "a line of names"),
    ):
        beside.write_text(text)
        with pytest.raises(BnspError, match=message):
            dosages(path)
    beside.unlink()
    with BgenWriter(path, 3) as file:
        file.add_variant("", "rs1", "1", 1, ["A", "G"], np.eye(3))
    with pytest.raises(BnspError, match=r"beside it:\s+\S+g\.sample"):
        dosages(path)


def test_reading_a_bgen_leaves_logging_as_it_was(tmp_path, monkeypatch):
    path = write_genotypes(tmp_path / "g.bgen", SAMPLES, SITES)
    with monkeypatch.context() as patch:
        patch.setattr(logging.root, "handlers", [])
        dosages(path)
        assert not logging.root.handlers


def test_a_pgen_gives_its_dosages_with_any_layout_of_its_companions(tmp_path):
    path = write_genotypes(tmp_path / "g.pgen", SAMPLES, [Site("rs1", [0.25, 1.5, nan])])
    pvar = path.with_suffix(".pvar")
    path.with_suffix(".psam").write_text("# a remark\n#IID SEX\na 1\nb 1\nc 2\n")
    for text in (
        "#CHROM ID ALT REF POS\n22 rs1 A G 1000\n",
        "22 rs1 0 1e+03 A G",
        "22 rs1 1000 A G",
    ):
        pvar.write_text(text)
        samples, (variant,) = read_genotypes(path, ["22:1000"])
        assert samples == SAMPLES
        assert variant[:3] == ("rs1", "A", "G")
        np.testing.assert_array_equal(variant.dosages, [0.25, 1.5, nan])
    with pyarrow.output_stream(path.with_suffix(".pvar.zst")) as compressed:
        compressed.write(pvar.read_bytes())
    pvar.unlink()
    np.testing.assert_array_equal(dosages(path), [0.25, 1.5, nan])


def test_a_pgens_multiallelic_variant_is_refused_only_if_it_is_chosen(tmp_path):
    path = tmp_path / "g.pgen"
    write_pgen_companions(path, SAMPLES, [Site("rs0", [], alt="A,T"), SITES[0]])
    with PgenWriter(bytes(path), 3, 2, allele_ct_limit=3) as file:
        file.append_alleles(np.int32([0, 2, 1, 2, 0, 0]), allele_ct=3)
        file.append_biallelic(np.int8([0, 1, 2]))
    np.testing.assert_array_equal(dosages(path), [0, 1, 2])
    np.testing.assert_array_equal(dosages(path, "rs*"), [0, 1, 2])
    with pytest.raises(BnspError, match="several alternative alleles for rs0"):
        dosages(path, "rs0=T")


@pytest.mark.parametrize(("ending", "needed"), [(".bed", ".bim .fam"), (".pgen", ".pvar .psam")])
def test_companions_that_are_absent_or_another_files_are_named(ending, needed, tmp_path):
    path = write_genotypes(tmp_path / f"g{ending}", SAMPLES, SITES)
    variants, samples = map(path.with_suffix, needed.split())
    variants.write_text("".join(variants.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(BnspError, match=f"are {variants.name} and {samples.name} its own"):
        dosages(path)
    variants.unlink()
    samples.unlink()
    samples.symlink_to("nowhere")
    with pytest.raises(BnspError, match=rf"{variants.name}\s+\S+{samples.name} is a link"):
        dosages(path)


@pytest.mark.parametrize("ending", WRITERS)
def test_reading_writes_nothing_and_a_file_cut_short_is_refused(ending, tmp_path):
    path = write_genotypes(tmp_path / f"g{ending}", SAMPLES, SITES)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    dosages(path, "rs2")
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
    path.write_bytes(before[path][: -2 if ending in (".bed", ".pgen") else -5])
    with pytest.raises(BnspError, match="whole"):
        dosages(path, "rs2")


def test_a_compressed_vcf_cut_short_is_refused(tmp_path):
    sites = [Site(f"rs{n}", [0, 1, 2], position=n) for n in range(1, 30_000)]
    packed = gzip.compress(write_genotypes(tmp_path / "g.vcf", SAMPLES, sites).read_bytes())
    (tmp_path / "g.vcf.gz").write_bytes(packed[:-2000])
    with pytest.raises(BnspError, match="whole"):
        dosages(tmp_path / "g.vcf.gz")


@pytest.mark.parametrize("name", ["g.bed", "g.fam"])
def test_a_file_without_read_permission_is_said_to_be_that(name, tmp_path, monkeypatch):
    path = write_genotypes(tmp_path / "g.bed", SAMPLES, SITES)
    monkeypatch.setattr(
        os, "access", lambda file, mode: file.name != name
    )  # root may read anything
    with pytest.raises(BnspError, match=f"(?s)no permission to read .*{name}"):
        dosages(path)


@pytest.mark.parametrize("ending", WRITERS)
def test_a_bug_of_ours_is_not_blamed_on_the_file(ending, tmp_path, monkeypatch):
    path = write_genotypes(tmp_path / f"g{ending}", SAMPLES, SITES)
    monkeypatch.setattr(choosing.Chooser, "_names_by_request", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        dosages(path)


@pytest.mark.parametrize("ending", [".bed", ".pgen", ".vcf"])
def test_records_that_are_not_chosen_are_not_kept(ending, tmp_path):
    sites = [Site(f"rs{n}", [0, 1, 2], position=n) for n in range(1, 30_000)]
    path = write_genotypes(tmp_path / f"g{ending}", SAMPLES, sites)
    dosages(path)  # imports
    tracemalloc.start()
    try:
        dosages(path)
        assert tracemalloc.get_traced_memory()[1] < 40 * len(sites)
    finally:
        tracemalloc.stop()


@pytest.mark.real_data
def test_1000_variants_read_the_same_from_bed_pgen_and_bgen(cohorts):
    folder = cohorts / "formats" / "plink2"
    people, expected = read_genotypes(folder / "example.bed", ["*"])
    assert len(expected) == 1000
    for name, names in (("example.pgen", people), ("example.bgen", [f"{p}_{p}" for p in people])):
        samples, variants = read_genotypes(folder / name, ["1:1-1000"])
        assert samples == names
        assert [v[:3] for v in variants] == [v[:3] for v in expected]
        np.testing.assert_array_equal([v.dosages for v in variants], [v.dosages for v in expected])
