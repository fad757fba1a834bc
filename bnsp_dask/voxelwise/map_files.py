"""A voxelwise result's maps as files: one for each variable and term, with a sidecar."""

from collections.abc import Callable
from functools import partial

import xarray as xr

from bnsp_dask.arrays import Floats
from bnsp_dask.presentation.export import Files
from bnsp_dask.spaces.space import Space
from bnsp_dask.voxelwise.variables import Attributes

# Each variable's label in file names, and its value outside the mask.
_MAPS = {
    "pip": ("pip", 0),
    "qvalue": ("qvalue", 1),
    "significant": ("significant", 0),
    "z_score": ("z", 0),
    "cluster": ("cluster", 0),
    "effect_mean": ("effect", 0),
    "effect_sd": ("sd", 0),
    "effect_if_included": ("effectifincluded", 0),
    "effect_lower": ("lower", 0),
    "effect_upper": ("upper", 0),
    "standardized_effect": ("standardized", 0),
    "estimate": ("estimate", 0),
    "standard_error": ("se", 0),
    "dof": ("dof", 0),
    "familywise_p": ("familywisep", 1),
    "familywise_p_across_terms": ("familywisepacrossterms", 1),
    "variance_share": ("varianceshare", 0),
    "model_size": ("modelsize", 0),
    "n_subjects": ("nsubjects", 0),
    "unfitted": ("unfitted", 0),
    "any_significant": ("anysignificant", 0),
    "acceptance": ("acceptance", 0),
    "frequency_correlation": ("frequencycorrelation", 0),
}


def map_files(result: xr.Dataset, space: Space, labels: dict[str, str]) -> Files:
    """Give each map in the space's format, if it has one, with a JSON sidecar."""
    attrs = Attributes.of(result)

    def read(write: Callable[[Floats, float], bytes], single: xr.DataArray, fill: float) -> bytes:
        return write(single.values, fill)

    for name in (name for name in _MAPS if name in result):
        (stat, fill), dim = _MAPS[name], str(result[name].dims[0])
        for single in [result[name]] if dim == "voxel" else result[name]:
            stem, sidecar = f"stat-{stat}_statmap", {}
            if dim != "voxel":
                which = single[dim].item()
                entity = f"desc-{which}" if dim == "component" else f"term-{labels[which]}"
                stem, sidecar = f"{entity}_{stem}", {dim.capitalize(): which}
            sidecar |= {
                "Description": single.attrs["description"],
                "ValueOutsideTheMask": fill,
                "FalseDiscoveryRate": attrs.settings.fdr,
                "AdjustedFor": attrs.adjusted_for,
                "Converged": attrs.converged,
                "GeneratedBy": [{"Name": "bnsp-dask", "Version": attrs.versions["bnsp-dask"]}],
            }
            if name != "unfitted":
                sidecar["ValueWhereNotFitted"] = "NaN" if single.dtype.kind == "f" else fill
            for file, write in (writers := space.map_writers(stem)).items():
                yield file, partial(read, write, single, fill)
            if writers:
                yield f"{stem}.json", sidecar
