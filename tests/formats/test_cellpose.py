"""Cellpose-SAM models: decoding, finding the manifest and the tensors, validation, and inference."""

import errno
import itertools

import numpy as np
import pytest

from models.cellpose import stored_tensors, write_cellpose
from support.checks import assert_identical, assert_tensors
from support.containers import read_checkpoint, write_json, write_model
from support.library import assert_refused, opened, refusal
from support.messages import assert_says
from support.mounting import mounted
from support.numbers import stored_floats
from support.symmetric import (
    MAPPINGS,
    editing,
    inferred,
    offered,
    quantize,
    random_quantized,
    trained_matrix,
    trained_network,
    verdicts,
)

STATED = "layout=8:qmax"
DENSE = {"w": np.ones((2, 3), np.float32)}
LAYOUTS = [(8, mapping, "low") for mapping in MAPPINGS] + list(itertools.product((4, 2), MAPPINGS, ("low", "high")))


def text_of(bits, mapping, order):
    return f"8:{mapping}" if bits == 8 else f"{bits}:{mapping}:{order}"


def random_layer(rng, shape, bits=8, group=64):
    return random_quantized(rng, shape, bits, group, 1, np.float32)


def quantized(network, bits=8):
    """8 bits have a scale for each row, as published."""
    return {name: quantize(w, bits, w[0].size if bits == 8 else 64, 1, np.float32) for name, w in network.items()}


def values_of(layers):
    return {f"{name}.weight": layer.values() for name, layer in layers.items()}


def write(folder, layers, mapping="qmax", order="low"):
    return write_cellpose(folder, layers, stored_tensors(layers, mapping, order))


@pytest.fixture
def layers(rng):
    return {"fc": random_layer(rng, (6, 100))}


@pytest.mark.parametrize(("bits", "mapping", "order"), LAYOUTS)
def test_every_layout(bits, mapping, order, tmp_path, rng):
    geometry = {"odd": ((7, 3, 3, 3), 27), "padded": ((300, 131), 64), "short": ((5, 9), 64), "long": ((9, 5001), 5001)}
    layers = {name: random_layer(rng, shape, bits, group) for name, (shape, group) in geometry.items()}
    with mounted(write(tmp_path, layers, mapping, order), f"layout={text_of(bits, mapping, order)}") as mount:
        assert_tensors(mount, values_of(layers))
        assert verdicts(mount) == {text_of(bits, mapping, order): "stated"}
        assert mount.warning_codes == []


@pytest.mark.parametrize("dtype", ["F32", "F16", "BF16"])
def test_parts_are_told_by_dtype_and_size(dtype, tmp_path, rng):
    layer = random_layer(rng, (6, 64))
    stored, scales = stored_floats(layer.scales[..., None], dtype)
    others = {f"fc.{name}": rng.normal(size=6).astype(np.float32) for name in ("bias", "act_scale", "input_scale")}
    others |= {"fc2.scale": others["fc.bias"], "steps": np.arange(3)}
    write_cellpose(tmp_path, {"fc": layer}, others | {"fc.weight": layer.q, "fc.quantizer.scale": stored})
    with opened(tmp_path, "layout=8:twos") as model:
        assert_tensors(model, others | {"fc.weight": layer._replace(scales=scales[..., 0]).values()})


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"fc.codes": None}, "0 U8 or I8 tensors"),
        ({"fc.zeros": np.zeros(6, np.uint8)}, "2 U8 or I8 tensors"),
        ({"fc.codes": np.zeros(767, np.uint8)}, "expected 768 bytes"),
        ({"fc.codes": np.zeros((128, 6), np.uint8)}, "in 6 rows"),
        ({"fc.scales": None}, "0 float tensors"),
        ({"fc.scales2": np.zeros(12, np.float32)}, "2 float tensors"),
        ({"fc.scales": np.zeros((2, 6), np.float32)}, "flat or [6, 2]"),
        ({"fc.weight": np.zeros(1, np.float32)}, "tensor fc.weight: it is a duplicate"),
        ({"stray": np.zeros(1, np.int8)}, "belongs to no layer"),
    ],
)
def test_bad_tensors(changes, words, tmp_path, layers):
    tensors = {name: tensor for name, tensor in (stored_tensors(layers) | changes).items() if tensor is not None}
    assert_refused(write_cellpose(tmp_path, layers, tensors), words, options=[STATED])


def test_a_tensor_of_two_layers(tmp_path, layers):
    tensors = stored_tensors({"fc.inner": layers["fc"]})
    assert_refused(write_cellpose(tmp_path, layers | {"fc.inner": layers["fc"]}, tensors), "two layers")


def test_a_layer_listed_twice(tmp_path, layers):
    with editing(write(tmp_path, layers) / "config.json", "replacements") as (parent, key):
        parent[key] *= 2
    assert_refused(tmp_path, "layer fc: it is a duplicate")


STATE = "replacements/0/quant_state/"


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        ("schema_version", 2, '"schema_version" is 2; expected 1'),
        ("weights", None, '"weights" is null'),
        ("weights/file", "sub/model.safetensors", "plain file name"),
        ("weights/file", "..", "plain file name"),
        ("weights/file", "absent.safetensors", "missing"),
        ("weights/bytes", 5, "expected 5"),
        ("weights/tensor_count", 3, "2 tensors; expected 3"),
        ("replacements/0/name", 7, '"name" is 7'),
        ("replacements/0/kind", "conv3d", 'layer fc: "kind" is "conv3d"'),
        ("replacements/0/kind", "conv2d", "rank 4"),
        (STATE + "bits", 3, '"bits" is 3'),
        (STATE + "qmax", 128, '"qmax" is 128; expected 127'),
        (STATE + "original_shape", [6, 0], "positive"),
        (STATE + "original_shape", [2**40, 2**40], "past the limit"),
        (STATE + "rows", 7, '"rows" is 7; expected 6'),
        (STATE + "inner", 128, '"inner" is 128; expected 100'),
        (STATE + "group_size", 0, '"group_size" is 0'),
        (STATE + "group_size", 2**44, "past the limit"),
        (STATE + "n_groups", 1, '"n_groups" is 1; expected 2'),
        (STATE + "padded_inner", 100, '"padded_inner" is 100; expected 128'),
        (STATE + "code_count", 600, '"code_count" is 600; expected 768'),
    ],
)
def test_bad_manifest(path, value, words, tmp_path, layers):
    with editing(write(tmp_path, layers) / "config.json", path) as (parent, key):
        parent[key] = value
    assert_refused(tmp_path, words, options=[STATED])


@pytest.mark.parametrize("text", ["8", "4:qmax", "3:qmax:low", "8:qmax:high", "8:twos:rows:rows", "4:qmax:lower"])
def test_malformed_layout(text, tmp_path, layers):
    assert_refused(write(tmp_path, layers), "is malformed", "BITS:MAPPING[:ORDER]", options=[f"layout={text}"])


def test_verify(tmp_path, layers):
    with opened(write(tmp_path, layers), STATED, "verify") as model:
        assert model.warning_codes == []
    with editing(tmp_path / "config.json", "weights/sha256") as (parent, key):
        parent[key] = "0" * 64
    assert_refused(tmp_path, "model.safetensors", "SHA-256", options=[STATED, "verify"])


@pytest.mark.parametrize(("code", "scale", "words"), [(-128, 1, "code 255"), (0, -1, "of -1"), (0, np.inf, "of inf")])
def test_bad_data_is_a_read_error(code, scale, words, tmp_path, layers):
    layers["fc"].q[5, 99], layers["fc"].scales[3, 1] = code, scale
    with mounted(write(tmp_path, layers), STATED) as mount:
        with pytest.raises(OSError) as failure:
            mount.tensor("fc.weight")
        assert failure.value.errno == errno.EIO
        assert_says(mount.last_error, words)


@pytest.mark.parametrize("file", ["", "quantization.json", "model.safetensors", "results.json"])
def test_the_manifest_is_found_under_any_name(file, tmp_path, layers):
    write_cellpose(tmp_path, layers, stored_tensors(layers), "quantization.json")
    write_json(tmp_path / "results.json", {"replacements": 100, "base_model": "cpsam_v2"})
    write_json(tmp_path / "model_registry.json", [{"scheme": "W8A16"}])
    (tmp_path / "notes.json").write_text("{broken")
    with opened(tmp_path / file, STATED) as model:
        assert model.manifest["format"] == "cellpose"
        assert_tensors(model, values_of(layers))


def test_two_manifests(tmp_path, layers):
    write_cellpose(write(tmp_path, layers), layers, stored_tensors(layers), "other.json")
    assert_refused(tmp_path, "both config.json and other.json")
    with opened(tmp_path / "other.json", STATED) as model:
        assert_tensors(model, values_of(layers))


@pytest.mark.parametrize("file", ["", "model.safetensors"])
@pytest.mark.parametrize("kept", [90, -2])
def test_a_cut_manifest_gives_its_place(kept, file, tmp_path, layers):
    manifest = write_cellpose(tmp_path, layers, stored_tensors(layers), "quant.json") / "quant.json"
    manifest.write_text(manifest.read_text()[:kept])
    assert_refused(tmp_path / file, "quant.json", "line", "column")


def test_other_json_is_neither_claimed_nor_read(tmp_path):
    write_json(write_model(tmp_path, DENSE) / "labels.json", {str(index): index for index in range(100_000)})
    write_json(tmp_path / "rules.json", {"weights": {}, "replacements": ["quant_state"]})
    with mounted(tmp_path) as mount:
        assert mount.stats["source_bytes_read"] < 20_000
        assert_tensors(mount, DENSE)


def test_the_manifest_is_not_the_checkpoints_config(tmp_path, layers):
    with opened(write(tmp_path, layers), STATED) as model:
        assert not (model.checkpoint() / "config.json").exists()
        assert_identical(read_checkpoint(model.checkpoint())["fc.weight"], layers["fc"].values())


@pytest.mark.parametrize(("width", "hidden"), [(72, 776), (400, 1600)], ids=["whole", "sampled"])
@pytest.mark.parametrize("is_linked", [True, False])
def test_inference_is_right_or_refuses(width, hidden, is_linked, tmp_path, rng):
    network = trained_network(rng, width, hidden, is_linked)
    for bits, mapping, order in LAYOUTS:
        verdict = "inferred" if bits == 8 else is_linked and "confirmed"
        found = inferred(write(tmp_path, quantized(network, bits), mapping, order))
        assert found == ({text_of(bits, mapping, order): verdict} if verdict else {})


def test_an_8_bit_partner_confirms_the_order(tmp_path, rng):
    network = trained_network(rng)
    layers = quantized(network) | quantized({"block.mlp.fc2": network["block.mlp.fc2"]}, 4)
    with opened(write(tmp_path, layers, "half", "high")) as model:
        assert_tensors(model, values_of(layers))
        assert verdicts(model) == {"8:half": "inferred", "4:half:high": "confirmed"}
        assert model.warning_codes == ["inferred_layout"] * 2


@pytest.mark.parametrize("order", ["low", "high"])
def test_spare_bits_of_the_last_byte_are_no_evidence(order, tmp_path, rng):
    layers = {"fc": quantize(trained_matrix(rng, 101, 63), 4, 63, 1, np.float32)}
    assert f"4:half:{order}" in offered(refusal(write(tmp_path, layers, "half", order)))


def test_a_refusal_offers_what_is_still_possible(tmp_path, rng):
    message = refusal(write(tmp_path, quantized({"fc": trained_matrix(rng, 64, 128)}, 4)))
    assert "partner test" in message
    assert offered(message) == ["4:qmax:low", "4:qmax:high"]


def with_code(layer):
    layer.q[3, 5] = -128
    return layer


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (with_code, "mapping:"),
        (lambda layer: layer._replace(scales=layer.scales * 127), "magnitude:"),
        (lambda layer: layer._replace(scales=1 / layer.scales), "magnitude:"),
        (lambda layer: layer._replace(q=layer.q.T.copy().reshape(layer.q.shape)), "peaks:"),
    ],
)
def test_refusal_names_the_step(damage, words, tmp_path, rng):
    layers = {name: damage(layer) for name, layer in quantized(trained_network(rng)).items()}
    assert_refused(write(tmp_path, layers), "cannot infer", words)
