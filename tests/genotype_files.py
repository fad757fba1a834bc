"""Small genotypes files of every format, written without the package's help."""

from typing import NamedTuple

import numpy as np
from bed_reader import to_bed
from bgen import BgenWriter
from pgenlib import PgenWriter


class Site(NamedTuple):
    id: str
    counts: list  # of ALT
    chromosome: str = "22"
    position: int = 1000
    ref: str = "G"
    alt: str = "A"

    @property
    def columns(self):
        return f"{self.chromosome}\t{self.position}\t{self.id}\t{self.ref}\t{self.alt}"


def write_vcf_cells(path, samples, records):
    """Each record is a site, and its FORMAT and cells in one text with spaces."""
    lines = [
        "##fileformat=VCFv4.2",
        *dict.fromkeys(f"##contig=<ID={site.chromosome}>" for site, _ in records),
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="">',
        '##FORMAT=<ID=DS,Number=1,Type=Float,Description="">',
        '##FORMAT=<ID=GP,Number=G,Type=Float,Description="">',
        '##FORMAT=<ID=HDS,Number=.,Type=Float,Description="">',
        '##FORMAT=<ID=DP,Number=1,Type=Integer,Description="">',
        "\t".join(["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *samples]),
        *("\t".join([site.columns, ".", ".", ".", *cells.split()]) for site, cells in records),
    ]
    path.write_text("\n".join(lines) + "\n")
    return path


def write_vcf(path, samples, sites):
    calls = {0: "0/0", 1: "0/1", 2: "1/1"}
    records = [(s, " ".join(["GT", *(calls.get(n, "./.") for n in s.counts)])) for s in sites]
    write_vcf_cells(path, samples, records)


def write_bed(path, samples, sites):
    properties = {
        "iid": samples,
        "sid": [site.id for site in sites],
        "chromosome": [site.chromosome for site in sites],
        "bp_position": [site.position for site in sites],
        "allele_1": [site.alt for site in sites],
        "allele_2": [site.ref for site in sites],
    }
    counts = np.array([site.counts for site in sites], dtype=float).T
    to_bed(path, counts, properties=properties, num_threads=1)


def write_pgen_companions(path, samples, sites):
    path.with_suffix(".psam").write_text("#FID\tIID\n" + "".join(f"f\t{s}\n" for s in samples))
    lines = ["##contig=<ID=22>", "#CHROM\tPOS\tID\tREF\tALT", *(site.columns for site in sites)]
    path.with_suffix(".pvar").write_text("\n".join(lines) + "\n")


def write_pgen(path, samples, sites):
    write_pgen_companions(path, samples, sites)
    with PgenWriter(bytes(path), len(samples), len(sites), dosage_present=True) as file:
        for site in sites:
            file.append_dosages(np.nan_to_num(np.array(site.counts, dtype=float), nan=-9))


def write_bgen(path, samples, sites):
    """ALT is the first allele, as PLINK 2 has it."""
    rows = {2: [1, 0, 0], 1: [0, 1, 0], 0: [0, 0, 1]}
    with BgenWriter(path, len(samples), samples) as file:
        for site in sites:
            probabilities = np.array([rows.get(n, [np.nan] * 3) for n in site.counts], dtype=float)
            alleles = [site.alt, site.ref]
            file.add_variant("", site.id, site.chromosome, site.position, alleles, probabilities)
    path.with_name(f"{path.name}.bgi").unlink()


def write_raw(path, samples, sites):
    """REF is counted, as PLINK 2 has it."""
    rows = [["FID", "IID", *(f"{site.id}_{site.ref}" for site in sites)]]
    for sample, *counts in zip(samples, *(site.counts for site in sites), strict=True):
        rows.append(["0", sample, *("NA" if np.isnan(n) else str(2 - n) for n in counts)])
    path.write_text("".join("\t".join(row) + "\n" for row in rows))


WRITERS = {
    ".bed": write_bed,
    ".pgen": write_pgen,
    ".bgen": write_bgen,
    ".vcf": write_vcf,
    ".raw": write_raw,
}
WITH_POSITIONS = [".bed", ".pgen", ".bgen", ".vcf"]


def write_genotypes(path, samples, sites):
    WRITERS[path.suffix](path, samples, sites)
    return path
