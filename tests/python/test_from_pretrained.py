"""What from_pretrained decides without torch. tests/peers/ has the loading itself."""

import numpy as np
import pytest

import qfs
from qfs._loading import Request
from qfs.diffusers import owns, wrote
from qfs.diffusers._settings import take_settings
from qfs.diffusers._unused import check_unused
from support.containers import write_json, write_model
from support.gguf_file import write_gguf
from support.in_process import open_files

ONE = {"w": np.ones(3, np.float32)}
ConfigMixin = type("ConfigMixin", (), {"__module__": "diffusers.configuration_utils"})


class Unet(ConfigMixin):
    """qfs knows a class by the modules of its bases."""


def test_a_class_of_another_library_is_refused(tmp_path):
    lookalike = type("Model", (), {"__module__": "transformers_extra.models"})
    for cls in dict, lookalike, "UNet2DModel":
        with pytest.raises(qfs.MisuseError, match="no class of transformers or diffusers"):
            qfs.from_pretrained(write_model(tmp_path, ONE), cls)


def test_a_safety_checker_belongs_to_transformers():
    base = type("PreTrainedModel", (), {"__module__": "transformers.modeling_utils"})
    checker = type("Checker", (base,), {"__module__": "diffusers.pipelines.stable_diffusion.safety_checker"})
    assert owns(Unet) and not owns(checker)


@pytest.mark.parametrize(
    "arguments",
    [
        {"state_dict": ONE},
        {"force_download": True},
        {"quantization_config": {"a": 1}},
        {"device_map": 0},
        {"ignore_mismatched_sizes": True},
        {"use_safetensors": False},
        {"load_connected_pipeline": True},
        {"dtype": "auto"},
        {"dtype": {"vae": "int8"}},
    ],
    ids=lambda arguments: next(iter(arguments)),
)
def test_what_diffusers_cannot_be_given_is_refused(arguments, tmp_path):
    source = write_model(tmp_path, ONE, {"_class_name": "Unet"})
    before = open_files()
    for cls in Unet, None:
        with pytest.raises(qfs.MisuseError, match=next(iter(arguments))):
            qfs.from_pretrained(source, cls, **arguments)
    assert open_files() <= before


def test_settings_are_taken_and_the_rest_is_left():
    arguments = {"torch_dtype": {"vae": "fp16"}, "low_cpu_mem_usage": True, "device_map": None, "in_channels": 8}
    settings = take_settings(arguments)
    assert arguments == {"in_channels": 8}
    assert (settings.dtype_of("vae/"), settings.dtype_of("unet/")) == ("float16", "float32")


def test_a_pipeline_and_its_components_say_which_library_they_are_for(tmp_path):
    write_json(tmp_path / "model_index.json", {"unet": ["diffusers", "U"], "text": ["transformers", "T"]})
    write_model(tmp_path / "unet", ONE, {"_class_name": "U"})
    write_model(tmp_path / "text", ONE, {"model_type": "t"})
    with qfs.open(tmp_path) as model:
        whole, unet, text = (Request(model, tmp_path, prefix) for prefix in ("", "unet/", "text/"))
        assert [wrote(whole), wrote(unet), wrote(text)] == [True, True, False]
        assert list(unet.tensors()) == ["w"]
        with unet.side_files() as folder:
            assert [path.name for path in folder.iterdir()] == ["config.json"]


def test_an_image_models_gguf_has_no_config(tmp_path):
    source = write_gguf(tmp_path / "m.gguf", ONE, {"general.architecture": "wan"})
    with qfs.open(source) as model:
        assert Request(model, source).settings("config.json") == {}


def check(used, unused=(), discarded=(), ignored=()):
    check_unused(used=set(used), unused=set(unused), discarded=set(discarded), ignored=ignored, where="m")


@pytest.mark.parametrize(
    ("used", "unused"),
    [
        (["blocks.0.w", "head.w"], "blocks.1.w"),
        (["model.blocks.0.w", "model.head.w"], "model.guidance.w"),
        (["time_in.w", "txt_in.w"], "guidance_in.w"),
    ],
)
def test_a_tensor_that_is_left_over_is_an_error_unless_it_is_ignored(used, unused):
    with pytest.raises(qfs.DamagedError, match=f"no place for 1 of the tensors, such as '{unused}'"):
        check(used, [unused], ignored=["ema.*"])
    check(used, [unused], ignored=["*.w"])


@pytest.mark.parametrize("left", [{"unused": ["vae.w"]}, {"discarded": ["model.pos_embed"]}], ids=str)
def test_another_models_tensor_or_a_discarded_one_gets_a_warning(left):
    with pytest.warns(qfs.ModelWarning, match="does not use 1 of the tensors") as caught:
        check(["model.a.w", "model.b.w"], **left)
    assert caught[0].message.code == "unused_weights"
