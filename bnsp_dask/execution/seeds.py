"""Random numbers that depend on the user's seed and the task's identity, and on nothing else."""

import zlib

import numpy as np


def generator(seed: int, stage: str, *numbers: int) -> np.random.Generator:
    """The random generator of the task that a stage's name and these numbers identify."""
    identity = (zlib.crc32(stage.encode()), *numbers)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=identity))
