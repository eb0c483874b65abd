"""The types of ik_llama.cpp, beyond the matrices that the paging test reads."""

import pytest

from models import ik
from support.checks import assert_tensors
from support.gguf_file import Stored, write_gguf
from support.library import assert_refused, opened


@pytest.mark.parametrize(("decode", "warnings"), [(ik.iq2_ks, []), (ik.iq4_kt, ["doubtful_type"])])
def test_stacked_experts_and_the_generator_that_changed(decode, warnings, tmp_path, rng):
    tensor, expected = ik.random_tensor(decode, (3, 5, 512), rng)
    with opened(write_gguf(tmp_path / "a.gguf", {"experts": tensor})) as model:
        assert_tensors(model, {"experts": expected()})
        assert model.warning_codes == warnings


def test_the_scales_of_rows_count_towards_the_size(tmp_path):
    assert_refused(write_gguf(tmp_path / "a.gguf", {"a": Stored(144, (16, 256), bytes(16 * 136))}), "tensor a")
