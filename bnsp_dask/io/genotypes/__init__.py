"""Chosen variants from PLINK's files, BGEN and VCF, as counts of an allele from 0 to 2."""

from bnsp_dask.io.genotypes.reading import read_genotypes
from bnsp_dask.io.genotypes.requests import expand_lists
from bnsp_dask.io.genotypes.variants import Variant

__all__ = ["Variant", "expand_lists", "read_genotypes"]
