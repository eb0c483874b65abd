"""An adapter that adapter= does not name never passes for merged."""

import numpy as np
import pytest

from models.hf import gptq
from support.containers import write_json, write_model, write_safetensors
from support.layers import assert_decodes
from support.messages import assert_says
from support.mounting import mounted, run_qfs
from support.translations import assert_withheld

WEIGHT = {"model.q_proj.weight": np.ones((2, 2), np.float32)}
ADAPTERS = {
    "adapter_model.safetensors": "base_model.model.model.q_proj.lora_A.weight",
    "adapters.safetensors": "model.q_proj.lora_a",
    "style.safetensors": "lora_unet_q_proj.lora_down.weight",
    "adapter_model.fp16.safetensors": "base_model.model.model.q_proj.vera_lambda_b",
}


@pytest.mark.parametrize("file", ["adapter_model.safetensors", "adapter_model.bin", "0000100_adapters.safetensors"])
@pytest.mark.parametrize("source", [".", "model.safetensors"])
def test_an_adapter_beside_its_base(file, source, tmp_path):
    write_safetensors(write_model(tmp_path, WEIGHT, {}) / file, {"lora_a": np.ones(1, np.float32)})
    with mounted(tmp_path / source) as mount:
        assert_says(mount.warning("unapplied_adapter"), file)
        assert file in mount.stderr
        assert list(mount.manifest["tensors"]) == list(WEIGHT)


@pytest.mark.parametrize("file", ADAPTERS)
def test_an_adapter_over_a_base_has_no_checkpoint(file, tmp_path):
    base = write_model(tmp_path / "base", WEIGHT, {"model_type": "llama"})
    adapter = write_safetensors(tmp_path / "adapter" / file, {ADAPTERS[file]: np.ones((1, 2), np.float32)}).parent
    write_json(adapter / "adapter_config.json", {})
    assert "does not merge" in run_qfs("export", adapter, tmp_path / "out", "-o", f"base={base}", status=1).stderr
    assert not (tmp_path / "out").exists()
    with mounted(adapter, f"base={base}") as mount:
        assert "unapplied_adapter" in mount.warning_codes
    assert_withheld(adapter, "does not merge", options=[f"base={base}"])
    with mounted(adapter) as alone:
        assert not alone.warning_codes


def test_an_architectures_own_low_rank_weights_are_no_adapter(tmp_path):
    tensors = WEIGHT | {"model.q_proj.lora_A.speech.weight": np.ones((1, 2), np.float32)}
    base = write_model(tmp_path / "base", tensors, {})
    with mounted(write_model(tmp_path / "model", tensors), f"base={base}") as mount:
        assert not mount.warning_codes and (mount / "checkpoint").exists()


def test_an_adapter_in_the_settings(tmp_path, rng):
    layer = gptq(8, 128, rng).with_settings(adapter={"name": "lora", "path": "eora", "rank": 32})
    assert_decodes(layer.write(tmp_path), layer, warnings=["unapplied_adapter"])
    assert "names an adapter" in run_qfs("export", tmp_path, tmp_path / "out", status=1).stderr
