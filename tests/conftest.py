import hypothesis
import numpy as np
import pytest

pytest.register_assert_rewrite("support", "models")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)
