"""The LoRAs of image models, against the formulas in numpy. The peer suite has the merges of diffusers and LyCORIS."""

import json
from functools import partial

import numpy as np
import pytest

from models.adapters import noise, write_peft
from models.image_loras import (
    FLUX,
    TOLERANCE,
    loha,
    loha_with_cores,
    lokr,
    lora,
    lora_with_mid,
    with_dora,
    write_lora,
)  # fmt: skip
from support.checks import assert_identical, assert_values
from support.containers import write_json, write_model, write_safetensors
from support.gguf_file import write_gguf
from support.library import assert_refused, opened

LINEAR, CONVOLUTION = (18, 20), (18, 8, 3, 2)
DOUBLE, SINGLE = "transformer_blocks.3", "single_transformer_blocks.12"


class Scene:
    def __init__(self, folder, rng):
        self.folder, self.rng, self.options = folder, rng, []

    def model(self, shapes):
        self.tensors = {name: noise(self.rng, *shape) for name, shape in shapes.items()}
        self.source = write_safetensors(self.folder / "model.safetensors", self.tensors)
        return self.tensors

    def add(self, modules, strength=1, metadata=None):
        path = write_lora(self.folder / f"{len(self.options)}.safetensors", modules, metadata)
        self.options.append(f"adapter={path}@{strength}")

    def assert_merged(self, changed, warnings=()):
        with opened(self.source, *self.options) as model:
            assert model.warning_codes == list(warnings)
            assert set(changed) <= set(self.tensors) == set(model.manifest["tensors"])
            for name, old in self.tensors.items():
                assert ("adapter" in model.manifest["tensors"][name]) == (name in changed), name
                assert_values(model.tensor(name), changed.get(name, old), TOLERANCE * (name in changed), name)
            return model.manifest

    def assert_refused(self, *words):
        assert_refused(self.source, *words, options=self.options)


@pytest.fixture
def scene(tmp_path, rng):
    return Scene(tmp_path, rng)


METHODS = {
    "lora": (lora, LINEAR),
    "locon": (lora, CONVOLUTION),
    "locon-mid": (lora_with_mid, CONVOLUTION),
    "loha": (loha, LINEAR),
    "loha-convolution": (loha, CONVOLUTION),
    "loha-cores": (loha_with_cores, CONVOLUTION),
    "lokr": (lokr, LINEAR),
    "lokr-outer-product": (partial(lokr, outer="product", block="whole"), CONVOLUTION),
    "lokr-two-products": (partial(lokr, outer="product"), CONVOLUTION),
    "lokr-core": (partial(lokr, block="core"), CONVOLUTION),
    "lokr-whole": (partial(lokr, block="whole"), LINEAR),
}


@pytest.mark.parametrize("strength", [1, -0.6])
@pytest.mark.parametrize("dora_axis", [None, 0, 1])
@pytest.mark.parametrize("label", METHODS)
def test_methods(scene, rng, label, dora_axis, strength):
    method, shape = METHODS[label]
    weight, (tensors, change) = scene.model({"a.b.weight": shape})["a.b.weight"], method(rng, shape)
    tensors[".alpha"] = np.array(6, np.float16)
    delta = change() * (1 if label == "lokr-whole" else 1.5)
    want = weight + strength * delta
    if dora_axis is not None:
        tensors[".dora_scale"] = 1 + noise(rng, *[size if axis == dora_axis else 1 for axis, size in enumerate(shape)])
        want = with_dora(weight, delta, tensors[".dora_scale"], strength)
    scene.add({"lycoris_a_b": tensors}, strength)
    assert scene.assert_merged({"a.b.weight": want})["adapters"] == [{"format": "image-lora", "strength": strength}]


def test_the_lengths_of_peft_are_for_rows_whatever_their_shape(scene, rng):
    shape = (8, 8, 3, 3)
    weight, (tensors, change), lengths = scene.model({"a.weight": shape})["a.weight"], lora(rng, shape), noise(rng, 8)
    scene.add({"unet.a": tensors | {".lora_magnitude_vector": lengths.reshape(1, 8, 1, 1)}})
    scene.assert_merged({"a.weight": with_dora(weight, change(), lengths.reshape(8, 1, 1, 1), 1)})


@pytest.mark.parametrize(("alpha", "scale"), [(None, 1), (np.float32(0), 1), (np.int64(2), 0.5), (np.float64([8]), 2)])
@pytest.mark.parametrize(
    ("module", "up", "down"),
    [
        ("diffusion_model.a.b", ".lora_B.weight", ".lora_A.weight"),
        ("transformer.a.b", ".lora_B.default.weight", ".lora_A.default.weight"),
        ("lora_transformer_a_b", ".lora_B", ".lora_A"),
        ("model.diffusion_model.a.b", ".lora.up.weight", ".lora.down.weight"),
    ],
)
def test_spellings_and_alphas(scene, rng, module, up, down, alpha, scale):
    """The factors are those of a linear layer, and the weight is a convolution of one pixel."""
    name = "model.diffusion_model.a.b.weight"
    weight, (tensors, change) = scene.model({name: (*LINEAR, 1, 1)})[name], lora(rng, LINEAR)
    tensors = dict(zip((up, down), tensors.values(), strict=True))
    scene.add({module: tensors | ({} if alpha is None else {".alpha": np.asarray(alpha)})})
    scene.assert_merged({name: weight + scale * change()[..., None, None]})


def test_differences_and_biases(scene, rng):
    old = scene.model({"a.weight": LINEAR, "a.bias": (18,), "norm.weight": (5,), "norm.bias": (5,), "table": (1, 6, 4)})
    new, (tensors, change) = {name: noise(rng, *each.shape) for name, each in old.items()}, lora(rng, LINEAR)
    modules = {"a": tensors | {".alpha": np.array(8), ".lora_B.bias": new["a.bias"], ".diff_b": new["a.bias"]}}
    modules["norm"] = {".w_norm": new["norm.weight"], ".b_norm": new["norm.bias"]}
    scene.add(modules | {"table": {".diff": new["table"]}}, 0.5)
    new |= {"a.weight": 2 * change(), "a.bias": 3 * new["a.bias"]}
    scene.assert_merged({name: old[name] + 0.5 * new[name] for name in old})


def saved_config(prefix="transformer.", **settings):
    config = {prefix + key: value for key, value in ({"peft_type": "LORA", "lora_alpha": 8} | settings).items()}
    return {"lora_adapter_metadata": json.dumps(config | {"text_encoder.lora_alpha": 99})}


@pytest.mark.parametrize("prefix", ["transformer.", "unet.", ""])
def test_the_config_in_the_metadata(scene, rng, prefix):
    old, (tensors, change) = scene.model({f"{name}.weight": LINEAR for name in "abc"}), lora(rng, LINEAR)
    modules = {f"{prefix}a": tensors, f"{prefix}b": tensors, f"{prefix}c": tensors | {".alpha": np.array(1)}}
    scene.add(modules, metadata=saved_config(prefix, use_rslora=True, alpha_pattern={"^b": 3}))
    scene.assert_merged({name: old[name] + scale * change() for name, scale in zip(old, (4, 1.5, 0.25), strict=True)})


@pytest.mark.parametrize(
    ("metadata", "words"),
    [
        (saved_config("unet."), 'start with "unet."'),
        (saved_config(init_lora_weights="pissa"), "init_lora_weights"),
        (saved_config(use_dora=True), "lora_magnitude_vector is missing"),
        (saved_config(lora_alpha=None), "lora_alpha"),
        ({"lora_adapter_metadata": "[]"}, "no JSON object"),
        ({"lora_adapter_metadata": '{"unet.r": 1, "transformer.r": 1}'}, "under both"),
    ],
)
def test_a_config_that_does_not_fit(scene, rng, metadata, words):
    scene.model({"a.weight": LINEAR})
    scene.add({"transformer.a": lora(rng, LINEAR)[0]}, metadata=metadata)
    scene.assert_refused("lora_adapter_metadata", words)


RENAMED = {
    "double_blocks.3.txt_attn.proj": f"{DOUBLE}.attn.to_add_out",
    "double_blocks.3.img_mod.lin": f"{DOUBLE}.norm1.linear",
    "single_blocks.12.linear2": f"{SINGLE}.proj_out",
    "guidance_in.out_layer": "time_text_embed.guidance_embedder.linear_2",
    "final_layer.linear": "proj_out",
    "input_blocks.0.0": "conv_in",
    "input_blocks.5.0.emb_layers.1": "down_blocks.1.resnets.1.time_emb_proj",
    "input_blocks.7.1.transformer_blocks.9.attn2.to_k": "down_blocks.2.attentions.0.transformer_blocks.9.attn2.to_k",
    "input_blocks.6.0.op": "down_blocks.1.downsamplers.0.conv",
    "middle_block.2.skip_connection": "mid_block.resnets.1.conv_shortcut",
    "middle_block.1.proj_in": "mid_block.attentions.0.proj_in",
    "output_blocks.11.0.out_layers.3": "up_blocks.3.resnets.2.conv2",
    "output_blocks.2.1.conv": "up_blocks.0.upsamplers.0.conv",
    "output_blocks.5.1.proj_out": "up_blocks.1.attentions.2.proj_out",
    "output_blocks.5.2.conv": "up_blocks.1.upsamplers.0.conv",
    "label_emb.0.2": "add_embedding.linear_2",
    "time_embed.0": "time_embedding.linear_1",
    "blocks.1.cross_attn.k_img": "blocks.1.attn2.add_k_proj",
    "blocks.1.self_attn.o": "blocks.1.attn1.to_out.0",
    "blocks.1.norm3": "blocks.1.norm2",
    "time_embedding.2": "condition_embedder.time_embedder.linear_2",
}


@pytest.mark.parametrize("pairs", [list(RENAMED.items()), [pair[::-1] for pair in RENAMED.items()]])
def test_names_in_both_directions(scene, rng, pairs):
    old = scene.model({f"{stored}.weight": (3, 2) for stored, _ in pairs})
    changes = [noise(rng, 3, 2) for _ in pairs]
    names = ["lora_unet_" + other.replace(".", "_") for _, other in pairs]
    scene.add({name: {".diff": change} for name, change in zip(names, changes, strict=True)})
    scene.assert_merged({name: old[name] + change for name, change in zip(old, changes, strict=True)})


PARTS = {f"{SINGLE}.attn.to_q": 8, f"{SINGLE}.attn.to_k": 8, f"{SINGLE}.attn.to_v": 8, f"{SINGLE}.proj_mlp": 13}
FUSED = "single_blocks.12.linear1"


def layers(rows_by_module):
    weights = {f"{module}.weight": (rows, 8) for module, rows in rows_by_module.items()}
    return weights | {f"{module}.bias": (rows,) for module, rows in rows_by_module.items()}


@pytest.mark.parametrize("is_fused", [True, False])
def test_adapters_in_both_sets_of_names_on_a_fused_layer(scene, rng, is_fused):
    """A DoRA over the inputs sees the rows of the adapter's own matrix, however the model stores them."""
    old = scene.model(layers({FUSED: 37} if is_fused else PARTS))
    weight, bias = (np.concatenate([old[name] for name in old if name.endswith(end)]) for end in (".weight", ".bias"))
    weight, bias, (query, _, value, mlp) = np.float64(weight), np.float64(bias), PARTS
    for strength in 0.5, -1:
        (of_query, one), (of_mlp, two), shift = lora(rng, (8, 8)), lora(rng, (13, 8), 2), noise(rng, 13)
        scene.add({query: of_query, mlp: of_mlp | {".diff_b": shift}}, strength)
        weight[:8] += strength * one()
        weight[24:] += strength * two()
        bias[24:] += strength * shift
    for strength in 1, 2:
        (tensors, change), shift = lora(rng, (37, 8)), noise(rng, 37)
        scene.add({FUSED: tensors | {".diff_b": shift}}, strength)
        weight, bias = weight + strength * change(), bias + strength * shift
    for module, rows in (FUSED, slice(0, 37)), (value, slice(16, 24)):
        (tensors, change), lengths = loha(rng, weight[rows].shape), 1 + noise(rng, 1, 8)
        scene.add({module: tensors | {".dora_scale": lengths}}, 0.7)
        weight[rows] = with_dora(weight[rows], change(), lengths, 0.7)
    pieces = [piece for whole in (weight, bias) for piece in np.split(whole, [] if is_fused else [8, 16, 24])]
    scene.assert_merged(dict(zip(old, pieces, strict=True)))


@pytest.mark.parametrize("step", [1, -1])
def test_the_halves_of_the_last_modulation_are_swapped(scene, rng, step):
    stored, other = ("final_layer.adaLN_modulation.1", "norm_out.linear")[::step]
    old, (tensors, change) = scene.model(layers({stored: 16})), lora(rng, (16, 8))
    shift, lengths = noise(rng, 16), 1 + noise(rng, 16, 1)
    scene.add({other: tensors | {".diff_b": shift, ".dora_scale": lengths}})
    swapped = partial(np.roll, shift=8, axis=0)
    weight = with_dora(old[f"{stored}.weight"], swapped(change()), swapped(lengths), 1)
    scene.assert_merged({f"{stored}.weight": weight, f"{stored}.bias": old[f"{stored}.bias"] + swapped(shift)})


def test_a_peft_folder_goes_through_the_table(scene, rng, tmp_path):
    name, (tensors, change) = "double_blocks.3.txt_attn.qkv.weight", lora(rng, (8, 8))
    old = scene.model({name: (24, 8)})
    scene.source = write_gguf(tmp_path / "flux.gguf", old, FLUX)
    names = (f"{DOUBLE}.attn.add_k_proj.lora_{side}.weight" for side in "BA")
    scene.options = [f"adapter={write_peft(tmp_path / 'peft', dict(zip(names, tensors.values(), strict=True)))}"]
    scene.assert_merged({name: old[name] + np.pad(2 * change(), ((8, 8), (0, 0)))})


def test_a_folder_of_diffusers_gains_no_side_files(tmp_path, rng):
    weight, (tensors, change) = noise(rng, *LINEAR), lora(rng, LINEAR)
    source = write_model(tmp_path / "model", {"a.weight": weight}, {"_class_name": "UNet2DModel"})
    write_json(tmp_path / "lora/tokenizer.json", {})
    write_lora(tmp_path / "lora/pytorch_lora_weights.safetensors", {"unet.a": tensors})
    with opened(source, f"adapter={tmp_path}/lora") as model:
        assert_values(model.tensor("a.weight"), weight + change(), TOLERANCE)
        assert not (model.checkpoint() / "tokenizer.json").exists()
    with opened(source, f"adapter={tmp_path}/lora@0") as model:
        assert_identical(model.tensor("a.weight"), weight)


def test_a_config_beside_the_file(scene, rng):
    old, (tensors, change) = scene.model({"a.weight": LINEAR}), lora(rng, LINEAR)
    scene.add({"base_model.model.a": tensors})
    scene.assert_refused("no adapter_config.json")
    scene.options = [f"adapter={write_lora(scene.folder / 'adapter_model.safetensors', {'a': tensors})}"]
    scene.assert_refused("no adapter_config.json")
    scene.options = []
    scene.add({"diffusion_model.a": tensors})
    for alpha, warnings in (4, []), (8, ["doubtful_adapter"]):
        write_json(scene.folder / "adapter_config.json", {"peft_type": "LORA", "r": 4, "lora_alpha": alpha})
        scene.assert_merged({"a.weight": old["a.weight"] + change()}, warnings)


def test_a_folder_with_a_config_beside_the_usual_file(scene, rng):
    old, (tensors, change) = scene.model({"a.weight": LINEAR}), lora(rng, LINEAR)
    write_json(scene.folder / "lora/adapter_config.json", {"peft_type": "LORA", "r": 4, "lora_alpha": 4})
    write_lora(scene.folder / "lora/pytorch_lora_weights.safetensors", {"diffusion_model.a": tensors})
    scene.options = [f"adapter={scene.folder}/lora"]
    scene.assert_merged({"a.weight": old["a.weight"] + change()})


def test_other_components(scene, rng):
    old, (tensors, change) = scene.model({"a.weight": LINEAR, "text_encoders.t5.weight": LINEAR}), lora(rng, LINEAR)
    others = {"lora_te1_x": tensors, "lora_te2_x": {".oft_blocks": noise(rng, 2)}, "text_encoders.clip": tensors}
    scene.add(others | {"lora_unet_a": tensors, "text_encoders.t5": tensors})
    manifest = scene.assert_merged({name: each + change() for name, each in old.items()}, ["unapplied_adapter"])
    assert "2 under lora_te1_, 1 under lora_te2_, 2 under text_encoders." in manifest["warnings"][0]["message"]
    scene.add(others)
    scene.assert_refused("only another component's keys", "lora_te1_x")


def ones(*shape):
    return np.ones(shape, np.float32)


UP, DOWN = {".lora_up.weight": ones(6, 2)}, {".lora_down.weight": ones(2, 8)}
PAIR, SQUARE = UP | DOWN, {".diff": ones(8, 8)}
QKV = {".diff": ones(24, 8)}
FUSED_QKV = {"double_blocks.0.img_attn.qkv": QKV}
REFUSED = {
    "which the model does not have": {"lora_unet_b": PAIR},
    "transformer.blocks.3.attn.to_out.0, which the": {"transformer.blocks.3.attn.to_out.0": SQUARE},
    "could be the model's": {"lora_unet_x_y_z": PAIR},
    "a and lora_unet_a are both": {"a": PAIR, "lora_unet_a": PAIR},
    "both change the model's double_blocks.0": FUSED_QKV | {"transformer_blocks.0.attn.to_k": SQUARE},
    "to_v and double_blocks.0.img_attn.qkv both": {"transformer_blocks.0.attn.to_v": SQUARE} | FUSED_QKV,
    "square queries": {"transformer_blocks.1.attn.to_q": SQUARE},
    f"{DOUBLE}.attn.to_k.weight, which the model": {"double_blocks.3.img_attn.qkv": QKV},
    "even number of rows": {"norm_out.linear": {".diff": ones(3, 8)}},
    "a.lora_down.weight is missing": {"a": UP},
    "a.lora_up.weight is missing": {"a": DOWN},
    "a.hada_w2_b is missing": {"a": {".hada_w1_a": ones(6, 2), ".hada_w1_b": ones(2, 8)}},
    "a.lokr_w2 is missing": {"a": {".lokr_w1": ones(2, 2)}},
    "two spellings": {"a": PAIR | {".lora_A.weight": ones(2, 8)}},
    "a.alpha would go unused": {"a": {".alpha": ones()}},
    "a.dora_scale would go unused": {"a": {".dora_scale": ones(6, 1), ".diff": ones(6, 8)}},
    "a.lokr_w1 would go unused": {"a": PAIR | {".lokr_w1": ones(2, 2)}},
    "a.diff would go unused": {"a": PAIR | {".diff": ones(6, 8)}},
    "a.diff_b: a: it changes a.bias": {"a": {".diff_b": ones(6)}},
    "a.diff: its shape is [8, 6]": {"a": {".diff": ones(8, 6)}},
    "[2, 16]; expected [2, 8]": {"a": UP | {".lora_down.weight": ones(2, 16)}},
    "[6, 3]; expected [6, 2]": {"a": DOWN | {".lora_up.weight": ones(6, 3)}},
    "[2, 2, 4, 1]; expected [2, 2, 2, 2]": {"conv": UP | {".lora_down.weight": ones(2, 2, 4, 1)}},
    "with values in it": {"a": {".lora_up.weight": ones(6, 0), ".lora_down.weight": ones(0, 8)}},
    "expected a matrix or a convolution": {"norm": PAIR},
    "expected floats": {"a": UP | {".lora_down.weight": np.ones((2, 8), np.int32)}},
    "rows that divide": {"a": {".lokr_w1": ones(4, 2), ".lokr_w2": ones(1, 4)}},
    "columns that divide": {"a": {".lokr_w1": ones(2, 3), ".lokr_w2": ones(3, 2)}},
    "a.dora_scale: its shape is [8]": {"a": PAIR | {".dora_scale": ones(8)}},
    "expected one number": {"a": PAIR | {".alpha": ones(2)}},
    "expected a finite number": {"a": PAIR | {".alpha": np.array(np.inf)}},
    **{
        f"a{suffix} is not part": {"a": PAIR | {suffix: ones(1)}}
        for suffix in (".set_weight", ".reshape_weight", ".oft_blocks", ".a1.weight", ".on_input", ".lambda_layer")
    },
    "processor.to_q_lora.up.weight is not part": {"a.processor.to_q_lora": {".up.weight": ones(6, 2)}},
}  # fmt: skip


@pytest.mark.parametrize("words", REFUSED)
def test_refusals(scene, words):
    shapes = {"a": (6, 8), "x.y_z": (6, 8), "x_y.z": (6, 8), "conv": (6, 2, 2, 2), "norm": (6,)}
    shapes |= {"double_blocks.0.img_attn.qkv": (24, 8), "double_blocks.1.img_attn.qkv": (25, 8)}
    shapes |= {
        f"{DOUBLE}.attn.to_q": (8, 8),
        f"{DOUBLE}.attn.to_out.0": (8, 8),
        "final_layer.adaLN_modulation.1": (3, 8),
    }
    scene.model({f"{name}.weight": shape for name, shape in shapes.items()})
    scene.add(REFUSED[words])
    scene.assert_refused(words)
