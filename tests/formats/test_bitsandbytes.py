import numpy as np
import pytest

from models.hf import bnb_4bit, llm_int8
from support.containers import Typed, write_model
from support.layers import assert_decodes
from support.library import assert_refused

STATE = ".weight.quant_state.bitsandbytes__nf4"


@pytest.mark.parametrize(("blocksize", "nested"), [(64, None), (64, 256), (7, 3), (8192, 2)])
def test_blocks_and_bytes_run_across_rows(blocksize, nested, tmp_path, rng):
    layer = bnb_4bit(935, 75, rng, blocksize=blocksize, nested=nested)
    assert_decodes(layer.write(tmp_path, shards=2), layer)


def test_codes_stored_as_floats(tmp_path, rng):
    layer = bnb_4bit(8, 64, rng)
    disguised = Typed("BF16", layer.parts[".weight"].reshape(-1, 2).view(np.uint16))
    assert_decodes(layer.with_parts({".weight": disguised}).write(tmp_path), layer)


@pytest.mark.parametrize("make", [bnb_4bit, llm_int8])
@pytest.mark.parametrize("config", [None, {"quantization_config": {"load_in_8bit": True}}])
def test_needs_no_method(make, config, tmp_path, rng):
    layer = make(7, 75, rng)
    assert_decodes(write_model(tmp_path, layer.tensors(), config), layer)


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"quant_type": "fp4"}, ["quant_type", "fp4"]),
        ({"shape": [8, 65]}, ["256 bytes", "260"]),
        ({"shape": [8, 63]}, ["256 bytes", "252"]),
        ({"shape": [0, 64]}, ["shape"]),
        ({"shape": [2**40, 2**40]}, ["shape"]),
        ({"nested_blocksize": 0}, ["nested_blocksize"]),
        ({"nested_blocksize": 2}, ["nested_absmax", "[4]"]),
        ({"nested_blocksize": None}, ["absmax", "U8", "F32"]),
        ({"nested_offset": None}, ["nested_offset"]),
    ],
)
def test_refused_states(state, words, tmp_path, rng):
    assert_refused(bnb_4bit(8, 64, rng, nested=256, **state).write(tmp_path), *words)


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({STATE: np.frombuffer(b'{"quant_type": ', np.uint8)}, ["quant_state", "line 1"]),
        ({STATE: np.frombuffer(b'{"quant_type":"nf4","shape":[1],"blocksize":0}', np.uint8)}, ["blocksize"]),
        ({STATE: np.full(1 << 17, 32, np.uint8)}, ["quant_state", "limit"]),
        ({STATE: None}, ["absmax", "bitsandbytes"]),
        ({".weight": None}, ["weight is missing"]),
        ({".weight.absmax": np.zeros(7, np.uint8)}, ["absmax", "[7]", "[8]"]),
        ({".weight.quant_map": np.zeros(15, np.float32)}, ["quant_map", "[16]"]),
        ({".weight.nested_quant_map": np.zeros(255, np.float32)}, ["nested_quant_map", "[256]"]),
        ({".weight.nested_absmax": None}, ["nested_absmax is missing"]),
    ],
)
def test_refused_4bit_parts(parts, words, tmp_path, rng):
    assert_refused(bnb_4bit(8, 64, rng, nested=256).with_parts(parts).write(tmp_path), *words)


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({".weight_format": np.array(2, np.uint8)}, ["weight_format", "tile order"]),
        ({".SCB": np.ones(9, np.float32)}, ["SCB", "[9]", "[8]"]),
        ({".SCB": None}, ["scales are missing"]),
        ({".weight": np.zeros((8, 64), np.float16)}, ["F16", "I8"]),
    ],
)
def test_refused_int8_parts(parts, words, tmp_path, rng):
    assert_refused(llm_int8(8, 64, rng).with_parts(parts).write(tmp_path), *words)
