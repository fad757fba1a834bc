"""`bnsp demo` and `bnsp voxelwise`. Parameters are named as the Python functions' are."""

from typing import Annotated

import bnsp_dask as bnsp
from bnsp_dask.cli.options import (
    Adjust,
    Cohort,
    Out,
    Overwrite,
    Preset,
    Scheduler,
    Seed,
    Workers,
    argument,
    names_option,
    option,
)
from bnsp_dask.cli.printing import (
    exit_unless_converged,
    print_findings,
    print_info,
    without_convergence_warning,
)


def demo(
    folder: Annotated[str, argument("Where to write. Default: bnsp-demo.", "[DIR]")] = "bnsp-demo",
    seed: Seed = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Run both analyses on a simulated cohort."""
    with without_convergence_warning():
        run = bnsp.demo(**locals())
    for result, findings, title in (
        (run.voxelwise, run.voxelwise_findings, "Voxels, against the planted truth"),
        (run.network, run.network_findings, "The network, against the planted truth"),
    ):
        print()
        print_info(result.encoding["source"])
        print_findings(title, findings)
    exit_unless_converged(run.network)


def voxelwise(
    cohort: Cohort,
    terms: Annotated[
        list[str], names_option("Covariates to average over; * is a wildcard.", "'age,snp*'")
    ],
    out: Out,
    adjust: Adjust = None,
    fdr: Annotated[
        float | None, option("False discovery rate of each term's map. Default: 0.10.", "RATE")
    ] = None,
    preset: Preset = None,
    g: Annotated[
        float | None, option("Zellner's g. Default: the number of subjects.", "NUMBER")
    ] = None,
    inclusion: Annotated[
        str | None, option("A term's prior: beta-binomial (default) or a probability.", "PRIOR")
    ] = None,
    method: Annotated[
        str | None, option("auto (default), exact, informed or birth-death.", "NAME")
    ] = None,
    zeros: Annotated[
        str | None, option("What an exact zero is: missing (default) or value.", "MEANING")
    ] = None,
    seed: Seed = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Average over all subsets of the terms at each voxel, and map where each matters."""
    with without_convergence_warning():
        result = bnsp.fit_voxelwise(**locals())
    print_info(out)
    exit_unless_converged(result)
