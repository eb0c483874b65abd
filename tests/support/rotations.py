"""The rotations that quantizers apply to a weight's rows, as products with their matrices in f64."""

import numpy as np

HADAMARD = np.array([[1, 1], [1, -1]])
CONVROT = np.array([[1, 1, 1, -1], [1, 1, -1, 1], [1, -1, 1, 1], [-1, 1, 1, 1]])
# qfs rounds each of its sums to f32.
TOLERANCE = 1e-6


def mix(values, run, seed=HADAMARD):
    """Multiplies each run by a Kronecker power of the seed, one factor at a time. That is its own inverse."""
    mixed, step = np.asarray(values, np.float64), 1
    while step < run:
        mixed = seed @ mixed.reshape(-1, len(seed), step)
        step *= len(seed)
    return mixed.reshape(np.shape(values)) / np.sqrt(run)


def random_signs(rng, width):
    return rng.choice(np.int32([-1, 1]), width)
