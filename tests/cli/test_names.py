"""--names, cat --npy, the spellings of dtypes, and the choice of a variant."""

import io
import json

import numpy as np
import pytest

from support.gguf_file import write_gguf
from support.mounting import assert_refused, run_qfs
from support.tiny_gguf import view, write_llama

QUERY = "model.layers.0.self_attn.q_proj.weight"


def cat(*arguments):
    return np.load(io.BytesIO(run_qfs("cat", *arguments, "--npy", text=False).stdout))


def test_ls_and_cat_take_either_name(tmp_path):
    stored, (checkpoint, _) = write_llama(tmp_path), view(tmp_path)
    rows = json.loads(run_qfs("ls", tmp_path, "--names", "checkpoint", "--json").stdout)
    assert {row["name"]: tuple(row["shape"]) for row in rows} == {name: part.shape for name, part in checkpoint.items()}
    assert np.array_equal(cat(tmp_path, QUERY), checkpoint[QUERY])
    assert np.array_equal(cat(tmp_path, "blk.0.attn_q.weight"), stored["blk.0.attn_q.weight"])
    assert "no tensor" in run_qfs("cat", tmp_path, QUERY, "--names", "stored", status=1).stderr
    assert f"nearest are {QUERY}" in run_qfs("cat", tmp_path, QUERY.replace("q_", "q"), status=1).stderr


def test_no_checkpoint_names_without_a_checkpoint(big):
    assert "no faithful checkpoint" in run_qfs("ls", big.source, "--names", "checkpoint", status=1).stderr


@pytest.mark.parametrize("spelling", ["float16", "f16", "half", "torch.float16", "FP16"])
def test_spellings_of_a_dtype(spelling, big):
    assert np.array_equal(cat(big.source, big.name, "--dtype", spelling).ravel(), big.values)


def test_what_cat_cannot_write(big):
    assert "no bf16" in run_qfs("cat", big.source, big.name, "--npy", "--dtype", "bfloat16", status=1).stderr
    for flags in (["--dtype", "keep"], ["--names", "both"], ["--only", "*"]):
        run_qfs("cat", big.source, big.name, *flags, status=2)


def test_a_variant_by_the_end_of_its_name(tmp_path):
    for name in "m-Q4_K_M", "m-BF16", "m-F16", "mmproj-F16", "a-Q8_0", "b-Q8_0":
        write_gguf(tmp_path / f"{name}.gguf", {name: np.ones(1, np.float32)})
    for ending, name in (("q4_k_m", "m-Q4_K_M"), ("F16", "m-F16")):
        assert run_qfs("ls", tmp_path, "-o", f"variant={ending}").stdout.split()[0] == name
    assert_refused(tmp_path, "both a-Q8_0 and b-Q8_0", options=["variant=Q8_0"])
    assert_refused(tmp_path, "the nearest is m-Q4_K_M;", options=["variant=Q4KM"])
