import functools

import numpy as np

from models import all_builders


class SizedModel:
    """One of all_builders(), at a size."""

    def __init__(self, folder, label, rows, columns, rng):
        folder.mkdir()
        self.folder = folder
        self.built = all_builders()[label](folder, rows, columns, rng)
        self.source, self.name = self.built.source, self.built.name
        self.path = f"fp16/{self.name}"

    @functools.cached_property
    def values(self):
        return self.built.expected().astype(np.float16).ravel()
