"""The Python package with a GPU. Skipped without one; it needs no mount and no download."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import qfs
from support.llama import write_q4_k_m
from support.mounting import run_qfs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

QUERY = "model.layers.1.self_attn.q_proj.weight"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("cuda") / "model.gguf"
    write_q4_k_m(path, 512, 1024, 1000, 2)
    return path


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_a_tensor_arrives_with_its_values(dtype, source):
    with qfs.open(source) as model:
        tensor = model.checkpoint[QUERY]
        want = torch.from_numpy(tensor.numpy()).cuda().to(dtype)
        torch.testing.assert_close(tensor.torch(dtype, "cuda"), want, rtol=0, atol=0)


@pytest.mark.parametrize("device", ["cuda", "cuda:0", 0])
def test_safe_open_takes_a_device_as_safetensors_does(device, source):
    want = torch.from_numpy(qfs.open(source).checkpoint[QUERY].numpy()).cuda()
    with qfs.safe_open(source, framework="pt", device=device) as file:
        torch.testing.assert_close(file.get_tensor(QUERY), want, rtol=0, atol=0)
        for key in np.s_[5:70], np.s_[:, 256:], np.s_[3, 4]:
            torch.testing.assert_close(file.get_slice(QUERY)[key], want[key], rtol=0, atol=0)


def test_memory_of_the_gpu_is_no_out(source):
    tensor = qfs.open(source).checkpoint[QUERY]
    with pytest.raises(qfs.MisuseError):
        tensor.numpy(out=torch.empty(tensor.shape, device="cuda"))


ON_THE_GPU = ["model.embed_tokens", "model.rotary_emb", "model.norm", "model.layers.0", "lm_head"]
SPLIT = dict.fromkeys(ON_THE_GPU, 0) | {"model.layers.1": "cpu"}


@pytest.mark.parametrize("places", ["cuda", "auto", SPLIT], ids=["cuda", "auto", "split"])
@torch.no_grad()
def test_a_model_loads_as_from_its_export(places, source, tmp_path):
    run_qfs("export", source, tmp_path / "dense")
    got = qfs.from_pretrained(source, AutoModelForCausalLM, device_map=places)
    want = AutoModelForCausalLM.from_pretrained(tmp_path / "dense", device_map=places)
    assert got.lm_head.weight.is_cuda
    assert [weight.device for weight in got.parameters()] == [weight.device for weight in want.parameters()]
    ids = torch.arange(8, device="cuda")[None]
    torch.testing.assert_close(got(ids).logits, want(ids).logits, rtol=0, atol=0)


def test_packed_weights_go_to_the_device_in_pieces(source):
    tokens = torch.arange(8, device="cuda")[None]
    dense = qfs.from_pretrained(source, AutoModelForCausalLM, dtype="float32", device="cuda")
    lazy = qfs.from_pretrained(source, AutoModelForCausalLM, dtype="float32", device="cuda", lazy=True)
    assert lazy.get_parameter(QUERY).is_packed and lazy.get_parameter(QUERY).is_cuda
    torch.testing.assert_close(lazy(tokens).logits, dense(tokens).logits, rtol=1e-3, atol=1e-3)
