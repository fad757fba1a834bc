"""A pipeline's simulated cohort: fractional anisotropy in white matter, with planted effects."""

from collections.abc import Mapping
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from pydantic import Field, field_validator

from bnsp_dask.arrays import Floats
from bnsp_dask.cohort.images import check_images
from bnsp_dask.cohort.writing import Intake
from bnsp_dask.errors import BnspError, suggestion
from bnsp_dask.execution.runner import Runner
from bnsp_dask.execution.seeds import generator
from bnsp_dask.options import Checked, Settings
from bnsp_dask.results.truth import within_ball
from bnsp_dask.voxelwise.simulation import genotypes, smooth_noise

_NOISE_SD = 0.03


class Ball(Checked):
    centre: tuple[float, float, float]  # mm
    radius: float = Field(default=14.0, gt=0)
    effect: float  # in sds of the noise, per sd of the term


class Simulated(Settings):
    subjects: int = Field(default=58, ge=10, le=500)
    snps: int = Field(default=21, ge=0, le=99)
    resolution: int = Field(default=3, ge=2, le=8)  # mm
    effects: dict[str, Ball] = Field(default_factory=dict)

    @field_validator("effects", mode="before")
    @classmethod
    def _name_the_faulty_effect(cls, effects: Any) -> Any:
        if not isinstance(effects, Mapping):
            return effects
        return {term: Ball.of(own, f"Effect {term}: ") for term, own in effects.items()}


def white_matter(resolution: int) -> tuple[Any, Floats]:
    """A mask in MNI space, and each of its voxels' typical anisotropy."""
    from nilearn.datasets import load_mni152_wm_template  # slow to import

    template = load_mni152_wm_template(resolution=resolution)
    inside = template.get_fdata() > 0.5
    mask = nib.Nifti1Image(inside.astype(np.uint8), template.affine)
    mask.set_sform(template.affine, "mni")
    return mask, 0.3 + 0.3 * template.get_fdata()[inside]


def simulate_image(mask: Any, means: Floats, rng: np.random.Generator) -> Any:
    inside, dense = np.asarray(mask.dataobj) > 0, np.zeros(mask.shape, np.float32)
    dense[inside] = means + _NOISE_SD * smooth_noise(rng, inside, 1)[0]
    return nib.Nifti1Image(dense, mask.affine, mask.header, dtype=np.float32)


def mask_millimetres(mask: Any) -> Floats:
    return nib.affines.apply_affine(mask.affine, np.argwhere(mask.dataobj))


def check_simulated(runner: Runner, arguments: Mapping[str, Any]) -> Intake:
    settings = Simulated.of(arguments["design"])
    rng, count = generator(settings.seed, "simulated"), settings.subjects
    variants = genotypes(rng, count, settings.snps).T
    columns = {
        "cocaine": rng.permutation(count) < round(count * 2 / 3),
        "age": rng.integers(20, 60, count),
        "sex": rng.permutation(count) % 2,
        **{f"snp{number + 1:02}": own for number, own in enumerate(variants)},
    }
    ids = pd.Index([f"sub-{n + 1:03}" for n in range(count)], name="participant_id")
    table = pd.DataFrame(columns, ids, dtype=float)
    mask, typical = white_matter(settings.resolution)
    means, planted = np.tile(typical, (count, 1)), {}
    for term, ball in settings.effects.items():
        if term not in table:
            raise BnspError(f"The simulated cohort has no {term}. {suggestion(term, table)}")
        planted[term] = ball.model_dump(mode="json")
        planted[term]["effect"] *= _NOISE_SD / table[term].std()
        if not (inside := within_ball(mask_millimetres(mask), planted[term])).any():
            raise BnspError(f"The effect of {term} lies outside the white matter.")
        means += np.outer(table[term] - table[term].mean(), planted[term]["effect"] * inside)
    images = {who: simulate_image(mask, own, rng) for who, own in zip(ids, means, strict=True)}
    given = {"files": images, "participants": table.reset_index(), "mask": mask}
    place = {key: arguments.get(key) for key in ("out", "append", "overwrite")}
    unused = dict.fromkeys(("atlas", "atlas_labels", "subjects", "genotypes"))
    intake = check_images(runner, given | place | unused)
    return intake._replace(attributes=intake.attributes | {"planted": planted})
