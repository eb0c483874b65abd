"""transformers 4 passes over the config keys that it does not know. It must run a GGUF's checkpoint as version 5 does.

Run as a script, this file records the outputs of the checkpoints in a folder, with the transformers that it finds.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import torch
import transformers

from peers.gguf_variants import VARIANTS
from peers.test_gguf_converter import save_original
from support.llama_cpp import convert_without_vocabulary
from support.mounting import BUILD

OLDER = ["transformers==4.57.6", "huggingface_hub==0.36.*", "tokenizers==0.22.*"]
# transformers 4 has no swiglu_limit, nor YaRN's factor in DeepSeek-V2's attention, whatever the config says.
WITHOUT_LOST_SETTINGS = ("gpt_oss", "deepseek_v2-greedy")
RUNS = {label: bool(variant.lost) and label not in WITHOUT_LOST_SETTINGS for label, variant in VARIANTS.items()}


@torch.no_grad()
def output_of(folder):
    """None if this transformers does not have the model's class."""
    class_name = json.loads((folder / "config.json").read_text())["architectures"][0]
    if not hasattr(transformers, class_name):
        return None
    model = getattr(transformers, class_name).from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    ids = torch.randint(3, 290, (1, 24), generator=torch.Generator().manual_seed(0))
    others = {"decoder_input_ids": ids.flip(1)} if hasattr(model, "decoder") else {}
    output = model(input_ids=ids, **others)
    return output.logits if "logits" in output else output.last_hidden_state


def test_transformers_4_computes_the_same(llama_cpp, workshop, tmp_path):
    older = workshop / "transformers-4"
    if not older.exists():
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", older, *OLDER], check=True)
    jobs = [
        job for label, is_lossy in RUNS.items() for job in save_original(tmp_path / label, VARIANTS[label], is_lossy)
    ]
    convert_without_vocabulary(llama_cpp, jobs, tmp_path)
    for label, is_lossy in RUNS.items():
        folder = tmp_path / label
        options = [f"-ommproj={path}" for path in folder.glob("gguf/mmproj*")] + [f"-obase={folder}"] * is_lossy
        command = [BUILD / "qfs", "export", "--dtype=fp32", *options, folder / "gguf/model.gguf", folder / "checkpoint"]
        subprocess.run(command, check=True, capture_output=True)
    search_path = os.pathsep.join([str(older), str(Path(__file__).parents[1])])
    subprocess.run([sys.executable, __file__, tmp_path], env=os.environ | {"PYTHONPATH": search_path}, check=True)
    errors = {}
    for label in RUNS:
        if (got := torch.load(tmp_path / label / "older.pt")) is not None:
            want = output_of(tmp_path / label / "checkpoint")
            errors[label] = float((got - want).abs().max() / want.abs().max())
    assert {"olmo3", "granitemoehybrid", "t5-unscaled"} <= errors.keys()
    assert not {label: error for label, error in errors.items() if not error <= 1e-4}


if __name__ == "__main__":
    assert transformers.__version__.startswith("4.")
    for checkpoint in Path(sys.argv[1]).glob("*/checkpoint"):
        torch.save(output_of(checkpoint), checkpoint.parent / "older.pt")
