"""`bnsp demo` and `bnsp voxelwise`. Parameters are named as the Python functions' are."""

from typing import Annotated

import bnsp_dask as bnsp
from bnsp_dask.cli.options import (
    Adjust,
    Cluster,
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
    cluster: Cluster = None,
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
    print(f"\nThe reports are network.html and voxelwise.html, in {folder}.")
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
        str | None,
        option("A term's prior: learned (default), beta-binomial or a probability.", "PRIOR"),
    ] = None,
    method: Annotated[
        str | None, option("auto (default), exact, informed or birth-death.", "NAME")
    ] = None,
    zeros: Annotated[
        str | None, option("missing (default) or value. Needed where zeros are common.", "MEANING")
    ] = None,
    min_coverage: Annotated[
        float | None, option("Share of the subjects that a voxel needs. Default: 0.8.", "SHARE")
    ] = None,
    spatial: Annotated[
        bool | None, option("Pool evidence over neighbours. Default: on; off under the preset.")
    ] = None,
    smoothing: Annotated[
        float | None, option("Sd of the pooling. Default: one voxel.", "MM")
    ] = None,
    connectivity: Annotated[int | None, option("Of clusters: 6, 18 or 26 (default).", "N")] = None,
    min_cluster: Annotated[
        int | None, option("Fewest voxels in a cluster. Default: 20.", "N")
    ] = None,
    split_signs: Annotated[bool, option("Keep opposite effects in separate clusters.")] = True,
    diagnostics: Annotated[bool, option("Store the birth-death chain's diagnostics.")] = False,
    compare: Annotated[bool, option("Compare fit and prediction with the full model.")] = False,
    seed: Seed = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    cluster: Cluster = None,
) -> None:
    """Average over all subsets of the terms at each voxel, and map where each matters."""
    with without_convergence_warning():
        result = bnsp.fit_voxelwise(**locals())
    print_info(out)
    exit_unless_converged(result)
