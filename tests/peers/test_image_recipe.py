"""The recipe that takes a GGUF and two LoRAs to diffusers and to a file for ComfyUI, on a tiny Wan."""

import pytest
import torch
from diffusers import WanPipeline, WanTransformer3DModel
from safetensors.torch import load_file

import qfs
from support import tiny_diffusers as tiny
from support.mounting import mounted, run_qfs
from support.wan_recipe import write_wan_recipe_files

ADAPTERS = ["style.safetensors", ("motion.safetensors", 0.8)]
OPTIONS = "adapter=style.safetensors,adapter=motion.safetensors@0.8"


@pytest.fixture
def merged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_wan_recipe_files()


def video_of(transformer, dtype):
    """The tiny repository has no text encoder, so the prompt is given as embeddings."""
    pipeline = WanPipeline.from_pretrained(
        "repository", transformer=transformer, torch_dtype=dtype, tokenizer=None, text_encoder=None
    )
    pipeline.set_progress_bar_config(disable=True)
    generator = torch.Generator().manual_seed(1)
    prompt = torch.randn(1, 3, 32, generator=generator)
    sizes = {"height": 16, "width": 16, "num_frames": 5, "num_inference_steps": 2}
    return pipeline(prompt_embeds=prompt, guidance_scale=1, generator=generator, output_type="pt", **sizes).frames[0]


def load_transformer(**arguments):
    return qfs.from_pretrained(
        "wan-Q8_0.gguf", WanTransformer3DModel, config="repository", subfolder="transformer", **arguments
    )


def assert_rounded(got, want):
    """Another order of the sums in f32 can move a value to the neighbouring one in bf16."""
    assert got.keys() == want.keys()
    for name, value in got.items():
        torch.testing.assert_close(value.float(), want[name], rtol=2**-7, atol=1e-6, msg=name)


@pytest.mark.parametrize("lazy", [False, True], ids=["dense", "lazy"])
def test_diffusers_runs_the_merged_model(lazy, merged):
    want = video_of(merged, torch.float32)
    assert (video_of(load_transformer(), torch.float32) - want).abs().max() > 1e-3
    exact = load_transformer(adapter=ADAPTERS, lazy=lazy)
    torch.testing.assert_close(video_of(exact, torch.float32), want, rtol=0, atol=1e-4)

    transformer = load_transformer(adapter=ADAPTERS, lazy=lazy, torch_dtype=torch.bfloat16)
    assert transformer.blocks[0].attn1.to_q.weight.dtype == torch.bfloat16
    assert_rounded(transformer.state_dict(), merged.state_dict())
    torch.testing.assert_close(video_of(transformer, torch.bfloat16).float(), want, rtol=0, atol=0.1)


def test_the_link_and_the_export_are_one_file_for_comfyui(merged, tmp_path):
    flags = "--names", "stored", "--single-file", "--dtype", "bf16"
    run_qfs("export", "wan-Q8_0.gguf", "wan-merged.safetensors", *flags, "-o", OPTIONS)
    exported = load_file("wan-merged.safetensors")
    assert {tensor.dtype for tensor in exported.values()} == {torch.bfloat16}
    assert_rounded(exported, tiny.renamed(merged.state_dict(), tiny.WAN_NAMES))

    link = tmp_path / "linked.safetensors"
    with mounted("wan-Q8_0.gguf", *OPTIONS.split(",")) as mount:
        link.symlink_to(mount / "single/bf16/wan-Q8_0.safetensors")
        assert link.read_bytes() == (tmp_path / "wan-merged.safetensors").read_bytes()
