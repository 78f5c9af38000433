"""Random streams. Evaluation has its own, which no seed given to generation or training can reach."""

import enum

import numpy as np


class Stream(enum.IntEnum):
    TRAINING = 1
    GENERATION = 2
    VALIDATION = 3  # for choosing between checkpoints and settings
    EVALUATION = 4  # for reported figures only
    DEMO = 5


def generator(stream: Stream, seed: int, *indices: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *indices)))
