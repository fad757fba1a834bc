"""Reading a genotypes file of any format."""

from collections.abc import Sequence
from pathlib import Path

from bnsp_dask.errors import BnspError, listing
from bnsp_dask.io.genotypes.choosing import Chooser
from bnsp_dask.io.genotypes.oxford import read_bgen
from bnsp_dask.io.genotypes.plink import read_bed, read_pgen, read_raw
from bnsp_dask.io.genotypes.variants import Genotypes
from bnsp_dask.io.genotypes.vcf import read_vcf
from bnsp_dask.io.paths import require_readable

_READERS = {
    ".bed": read_bed,
    ".pgen": read_pgen,
    ".raw": read_raw,
    ".bgen": read_bgen,
    ".vcf": read_vcf,
    ".vcf.gz": read_vcf,
    ".bcf": read_vcf,
}


def read_genotypes(path: Path, requests: Sequence[str]) -> Genotypes:
    """Read a file's samples, which may repeat, and the variants that the requests choose.

    A request is an id, a wildcard, a position or a region. With `=allele` it counts that allele.
    The variants come in the order of the requests, then of the file, and each comes once.
    """
    read = next((_READERS[end] for end in _READERS if path.name.lower().endswith(end)), None)
    if read is None:
        raise BnspError(f"{path} should end in {listing(_READERS)}.")
    require_readable([path])
    genotypes = read(path, Chooser(path, requests))
    if faulty := [each.name for each in genotypes.variants if (abs(each.dosages - 1) > 1).any()]:
        raise BnspError(f"{path} has counts outside 0 to 2 for {listing(faulty)}.")
    return genotypes
