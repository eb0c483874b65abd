"""Runs the commands and the code of the README and the recipes, in their order, and compares what they print."""

import functools
import io
import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import distributed
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

from support.gguf_conversion import smollm2
from support.mounting import BUILD, REPOSITORY, unmount
from support.wan_recipe import write_wan_recipe_files

NUMBER = re.compile(r"\d[\d,]*\.?\d*")
# These are the README's set-up commands, which would run the tests themselves.
NOT_FOR_THIS_TEST = "scripts/"


class Block(NamedTuple):
    is_python: bool
    text: str


def blocks_of(page):
    pattern = r"^```python\n(?P<python>(?s:.*?))^```$|^\n(?P<shell>    \S.*\n(?:\n?    .*\n)*)"
    for match in re.finditer(pattern, page, re.MULTILINE):
        yield Block(True, match["python"]) if match["python"] else Block(False, textwrap.dedent(match["shell"]))


def commands_of(block):
    """Each command, with the output that the page shows; None if the block shows no prompts, and so no output."""
    text = block.text.replace("\\\n", " ")
    if not text.startswith("$ "):
        return [(line, None) for line in text.splitlines()]
    return [part.partition("\n")[::2] for part in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]


def assert_prints(printed, shown):
    """Numbers may be a little off, since they pass through other libraries. `...` stands for earlier lines."""
    printed, shown = (re.sub("#+", "", text).split() for text in (printed, shown))
    if shown[:1] == ["..."]:
        shown = shown[1:]
        printed = printed[-len(shown) :]
    printed, shown = " ".join(printed), " ".join(shown)
    assert NUMBER.sub("N", printed) == NUMBER.sub("N", shown), printed
    for got, want in zip(NUMBER.findall(printed), NUMBER.findall(shown), strict=True):
        last_digit = 10.0 ** -len(want.partition(".")[2]) if "." in want else 0
        expected = pytest.approx(float(want.replace(",", "")), rel=0.02, abs=last_digit * 1.01)
        assert float(got.replace(",", "")) == expected, printed


def run(command):
    return subprocess.run(["bash", "-c", command], stdout=subprocess.PIPE, text=True)


# Both pages show the same score, which takes a minute.
run_once = functools.cache(run)


def run_commands(block):
    for command, shown in commands_of(block):
        if command.startswith(NOT_FOR_THIS_TEST):
            continue
        result = run_once(command) if command.startswith("qfs score") else run(command)
        # qfs diff exits with 1 when models differ.
        assert result.returncode == command.startswith("qfs diff"), command
        if shown is not None:
            assert_prints(result.stdout, shown)


def run_python(block, variables):
    """A comment after print() is what it prints."""
    printed = io.StringIO()
    variables["print"] = functools.partial(print, file=printed)
    exec(block.text, variables)
    shown = re.findall(r"^ *print\(.*\)  # (.*)$", block.text, re.MULTILINE)
    assert_prints(printed.getvalue(), "\n".join(shown))


def run_page(path, replacements):
    page = (REPOSITORY / path).read_text()
    for old, new in replacements.items():
        assert old in page
        page = page.replace(old, new)
    blocks = list(blocks_of(page))
    assert sum(block.is_python for block in blocks) == page.count("```python")
    assert sum(block.text.count("$ ") for block in blocks if not block.is_python) == page.count("    $ ")
    variables = {}
    try:
        for block in blocks:
            if block.is_python:
                run_python(block, variables)
            else:
                run_commands(block)
    finally:
        if "client" in variables:
            variables["client"].close()
        variables.clear()


def quantize_with_bitsandbytes(original, folder):
    settings = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True)
    AutoModelForCausalLM.from_pretrained(original, quantization_config=settings).save_pretrained(folder)
    AutoTokenizer.from_pretrained(original).save_pretrained(folder)


def quantize_with_mlx(original, folder):
    from mlx_lm import convert  # torch must be imported first, or MLX loads an older libstdc++ than it needs

    convert(str(original), str(folder), quantize=True)


@pytest.fixture
def home(original, workshop, llama_cpp, tmp_path, monkeypatch):
    """The working directory that the pages assume, with qfs's programs on the PATH."""
    monkeypatch.chdir(tmp_path)
    Path("smollm2").mkdir()
    for mixture in "Q2_K", "Q4_K_M", "Q8_0":
        Path(f"smollm2/smollm2-{mixture}.gguf").symlink_to(smollm2(original, workshop, mixture))
    Path("smollm2-Q4_K_M.gguf").symlink_to(smollm2(original, workshop, "Q4_K_M"))
    for name, quantize in ("smollm2-bnb-nf4", quantize_with_bitsandbytes), ("smollm2-mlx-4bit", quantize_with_mlx):
        if not (workshop / name).exists():
            quantize(original, tmp_path / "unfinished")
            subprocess.run(["mv", "unfinished", workshop / name], check=True)
        Path(name).symlink_to(workshop / name)
    Path("llama.cpp").symlink_to(llama_cpp)

    Path("bin").mkdir()
    Path("bin/mount.qfs").symlink_to(BUILD / "mount.qfs")
    Path("bin/qfs").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m qfs "$@"\n')
    Path("bin/qfs").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(BUILD / "python"))
    monkeypatch.setenv("LC_COLLATE", "C")
    yield tmp_path
    for path in tmp_path.iterdir():
        if path.is_mount():
            unmount(path)


def test_the_readme(home):
    (home / "m").mkdir()
    run_page("README.md", {"/mnt/m": str(home / "m")})


def test_the_recipes(home, monkeypatch):
    """Three things are too large or far away: the bucket is a folder, the cluster is local, and Wan is a tiny one."""
    (home / "storage").mkdir()
    (home / "storage/smollm2").mkdir()
    subprocess.run(["cp", "smollm2-Q4_K_M.gguf", "storage/smollm2"], check=True)
    monkeypatch.setenv("RCLONE_CONFIG_REMOTE_TYPE", "alias")
    monkeypatch.setenv("RCLONE_CONFIG_REMOTE_REMOTE", str(home / "storage"))
    write_wan_recipe_files()
    (home / "ComfyUI/models/diffusion_models").mkdir(parents=True)
    tiny_call = "prompt_embeds=torch.randn(1, 3, 32), guidance_scale=1, height=16, width=16, num_frames=5"

    with distributed.LocalCluster(n_workers=1, processes=False, dashboard_address=None) as cluster:
        replacements = {
            "tcp://127.0.0.1:8786": cluster.scheduler_address,
            "Wan-AI/Wan2.1-T2V-1.3B-Diffusers": "repository",
            "transformer=transformer,": "transformer=transformer, tokenizer=None, text_encoder=None,",
            '"a paper boat in the rain"': f"{tiny_call}, num_inference_steps=2",
        }
        with torch.no_grad():
            run_page("docs/recipes.md", replacements)

    assert (home / "ComfyUI/models/diffusion_models/wan-Q8_0.safetensors").read_bytes() == (
        home / "wan-merged.safetensors"
    ).read_bytes()
    info = subprocess.check_output([BUILD / "qfs", "info", "--json", "smollm2-from-mlx-Q8_0.gguf"], text=True)
    assert '"SmolLM2 135M Instruct"' in info
