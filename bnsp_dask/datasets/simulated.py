"""A pipeline's simulated cohort: fractional anisotropy in white matter, with planted effects."""

import numpy as np
import pandas as pd

from bnsp_dask.cohort.intake import Intake
from bnsp_dask.cohort.settings import IMAGES, Destination, ImageSettings
from bnsp_dask.datasets.images import (
    NOISE_SD,
    genotypes,
    mask_millimetres,
    simulate_image,
    white_matter,
)
from bnsp_dask.datasets.settings import Simulated
from bnsp_dask.datasets.truth import within_ball
from bnsp_dask.errors import BnspError, suggestion
from bnsp_dask.execution.runner import Runner
from bnsp_dask.execution.seeds import generator


def check(runner: Runner, settings: Simulated, destination: Destination) -> Intake:
    """Simulate the images in memory, and check them as an ingest would."""
    rng, count = generator(settings.seed, "simulated"), settings.subjects
    variants = genotypes(rng, count, settings.snps).T
    columns = {
        "cocaine": rng.permutation(count) < round(count * 2 / 3),
        "age": rng.integers(20, 60, count),
        "sex": rng.permutation(count) % 2,
        **{f"snp{number + 1:02}": values for number, values in enumerate(variants)},
    }
    ids = pd.Index([f"sub-{n + 1:03}" for n in range(count)], name="participant_id")
    table = pd.DataFrame(columns, ids, dtype=float)
    mask, typical = white_matter(settings.resolution)
    means, planted = np.tile(typical, (count, 1)), {}
    for term, ball in settings.effects.items():
        if term not in table:
            raise BnspError(f"The simulated cohort has no {term}. {suggestion(term, table)}")
        planted[term] = ball.model_dump(mode="json")
        planted[term]["effect"] *= NOISE_SD / table[term].std()
        if not (inside := within_ball(mask_millimetres(mask), planted[term])).any():
            raise BnspError(f"The effect of {term} lies outside the white matter.")
        means += np.outer(table[term] - table[term].mean(), planted[term]["effect"] * inside)
    images = {
        who: simulate_image(mask, values, rng) for who, values in zip(ids, means, strict=True)
    }
    given = ImageSettings(files=images, participants=table.reset_index(), mask=mask)
    intake = IMAGES.check(runner, given, destination)
    return intake._replace(attributes=intake.attributes | {"planted": planted})
