"""qfs.score against a plain dense computation, and against llama-perplexity."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import tokenizers
import torch
import transformers
from safetensors.numpy import load_file, save_file

import qfs
from qfs.scoring import _figures, _language_model
from support.gguf_conversion import smollm2
from support.recorded_cases import recorded_cases, source_and_options
from support.servers import serving

CONTEXT, CHUNKS = 12, 3
TEXT = Path("/usr/share/common-licenses/GPL-3")
pytestmark = pytest.mark.filterwarnings("ignore::qfs.ModelWarning")


def plain_figures(original, candidate, chunks):
    """The protocol on dense models, a chunk at a time, with all their logits."""

    def log_probabilities(model):
        with torch.no_grad():
            logits = torch.cat([model(input_ids=chunk[None], use_cache=False).logits for chunk in chunks])
        return logits[:, chunks.shape[1] // 2 : -1].double().log_softmax(-1)

    def perplexity(logs):
        return float((-logs.gather(-1, chunks[:, chunks.shape[1] // 2 + 1 :, None])).mean().exp())

    p, q = log_probabilities(original), log_probabilities(candidate)
    divergences = (p.exp() * (p - q)).nan_to_num().sum(-1).numpy()
    return {
        "original": perplexity(p),
        "perplexity": perplexity(q),
        "top1": float((p.argmax(-1) == q.argmax(-1)).double().mean()),
        "mean": divergences.mean(),
        "error": divergences.mean(1).std(ddof=1) / len(chunks) ** 0.5,
        "median": np.median(divergences),
        "p99": np.quantile(divergences, 0.99),
        "max": divergences.max(),
    }


def figures_of(result, number=0):
    candidate = result["candidates"][number]
    own = {"original": result["original"]["perplexity"], "perplexity": candidate["perplexity"]}
    return own | {"top1": candidate["top1"], **candidate["kld"]}


def assert_same(got, want):
    assert got == pytest.approx(want, rel=2e-3, abs=2e-6) and want["mean"] > 1e-4


def disturb(folder, only=""):
    """Adds noise to the matrices of a dense model."""
    rng = np.random.default_rng(0)
    for path in folder.glob("*.safetensors"):
        tensors = load_file(path)
        for name, tensor in tensors.items():
            if tensor.ndim > 1 and tensor.dtype == np.float32 and only in name:
                tensors[name] = tensor + 0.3 * tensor.std() * rng.standard_normal(tensor.shape, np.float32)
        save_file(tensors, path, {"format": "pt"})
    return folder


def dense(source, **options):
    return qfs.from_pretrained(source, dtype="float32", **options)


def some_tokens(vocabulary=32):
    return np.random.default_rng(0).integers(3, vocabulary, CHUNKS * CONTEXT + 5)


def as_chunks(tokens):
    return torch.tensor(tokens[: CHUNKS * CONTEXT]).view(CHUNKS, CONTEXT)


def score(*sources, **arguments):
    return qfs.score(*sources, **{"tokens": some_tokens(), "context": CONTEXT, "progress": False} | arguments)


@pytest.mark.parametrize("case", recorded_cases("wanted/gguf-checkpoint"), ids=lambda case: case.name)
def test_a_case_scores_as_its_dense_model_does(case, tmp_path):
    source, options = source_and_options(case)
    original = dense(source, **options)
    with qfs.open(source, **options) as model:
        qfs.export(model, tmp_path / "other", "float32", progress=False)
        disturb(tmp_path / "other")
        if not original.can_generate() or original.config.is_encoder_decoder:
            with pytest.raises(qfs.UnsupportedError, match="no causal language model"):
                score(model, tmp_path / "other")
            return
        result = score(model, tmp_path / "other")
    assert_same(figures_of(result), plain_figures(original, dense(tmp_path / "other"), as_chunks(some_tokens())))
    assert (result["chunks"], result["tokens"]) == (CHUNKS, CHUNKS * (CONTEXT // 2 - 1))


def save_tiny(folder, kind="llama", words=None, **settings):
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "head_dim": 16}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.2}
    config = transformers.AutoConfig.for_model(kind, **sizes | {"max_position_embeddings": 64} | settings)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    words = words or [f"w{number}" for number in range(30)]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("w1 $A", special_tokens=[("w1", 1)])
    tokenizer.enable_truncation(8)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture
def pair(tmp_path):
    return save_tiny(tmp_path / "original"), disturb(save_tiny(tmp_path / "candidate"))


def test_bos_takes_the_first_place_of_each_chunk(pair):
    tokens = some_tokens(30)
    chunks = as_chunks(np.concatenate([[1], tokens])).clone()
    chunks[:, 0] = 1
    result = score(*pair, tokens=None, text=" ".join(f"w{token}" for token in tokens))
    assert_same(figures_of(result), plain_figures(*map(dense, pair), chunks))


def test_batches_pieces_and_rounds_change_nothing(pair, monkeypatch):
    want = score(*pair, pair[0], pair[1])
    monkeypatch.setattr(_language_model, "_MOST_TOKENS_IN_A_BATCH", 2 * CONTEXT)
    monkeypatch.setattr(_figures, "_PIECE_VALUES", 100)
    monkeypatch.setattr(_figures, "_BLOCK_VALUES", 64)
    monkeypatch.setattr(qfs.scoring, "_RUNS_IN_A_ROUND", 2)
    got = score(*pair, pair[0], pair[1])
    for number in 0, 2:
        assert_same(figures_of(got, number), figures_of(want))
    assert got["tokens"] == want["tokens"] and figures_of(got, 1)["mean"] == 0 and figures_of(got, 1)["top1"] == 1
    assert score(*pair, chunks=1)["candidates"][0]["kld"]["error"] is None


@pytest.mark.parametrize(
    ("by", "group", "only"), [("layer", "model.layers.1", ".layers.1."), ("role", "up", "up_proj")]
)
@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_a_group_is_the_original_with_only_its_weights(kind, by, group, only, tmp_path):
    original, candidate = save_tiny(tmp_path / "original", kind), disturb(save_tiny(tmp_path / "candidate", kind))
    hybrid = dense(original)
    theirs = {name: weight for name, weight in dense(candidate).state_dict().items() if only in name}
    hybrid.load_state_dict(theirs, strict=False)
    groups = {each["name"]: each for each in score(original, candidate, by=by)["candidates"][0]["groups"]}
    want = plain_figures(dense(original), hybrid, as_chunks(some_tokens()))["mean"]
    assert groups[group]["kld"] == pytest.approx(want, rel=2e-3) and len(groups) > 2
    assert groups[group]["bytes"] == sum(weight.nbytes for weight in theirs.values())


def test_the_text_path_of_a_multimodal_original(tmp_path):
    text = save_tiny(tmp_path / "text", "gemma3_text")
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Gemma3Config(text_config=dense(text).config.to_dict(), vision_config=vision)
    whole = transformers.Gemma3ForConditionalGeneration(config)
    whole.model.language_model.load_state_dict(dense(text).model.state_dict())
    whole.save_pretrained(tmp_path / "whole")
    want = plain_figures(
        dense(text), dense(disturb(save_tiny(tmp_path / "q", "gemma3_text"))), as_chunks(some_tokens())
    )
    result = score(tmp_path / "whole", tmp_path / "q", by="role")
    assert_same(figures_of(result), want)
    assert {"q", "down", "embedding", "head"} < {group["name"] for group in result["candidates"][0]["groups"]}


def test_a_vocabulary_may_be_padded(pair, tmp_path):
    padded = dense(pair[1])
    padded.resize_token_embeddings(40, mean_resizing=False)
    padded.save_pretrained(tmp_path / "padded")
    with pytest.raises(qfs.MisuseError, match="vocabularies disagree.*40 tokens.*32"):
        score(pair[0], tmp_path / "padded")
    (tmp_path / "padded/tokenizer.json").write_bytes((pair[1] / "tokenizer.json").read_bytes())
    result = score(*pair, tmp_path / "padded")
    assert result["candidates"][1]["kld"] == pytest.approx(result["candidates"][0]["kld"], rel=2e-3)


def test_urls_open_models_and_variants(pair, quantized, original, workshop, tmp_path):
    with serving(tmp_path) as server, qfs.open(pair[0]) as model:
        assert figures_of(score(model, f"{server.url}/candidate")) == figures_of(score(*pair))
    (tmp_path / "quants").mkdir()
    for path in quantized, smollm2(original, workshop, "Q2_K"):
        (tmp_path / "quants" / path.name).symlink_to(path)
    result = score(original, tmp_path / "quants", chunks=1, html=tmp_path / "report.html")
    by_label = {re.search("Q[24]", each["label"])[0]: each["kld"]["mean"] for each in result["candidates"]}
    assert by_label["Q2"] > by_label["Q4"] > 0 and "Q2_K" in (tmp_path / "report.html").read_text()


def with_nan(folder):
    tensors = load_file(folder / "model.safetensors")
    tensors["model.norm.weight"][3] = np.nan
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def without_a_weight(folder):
    tensors = load_file(folder / "model.safetensors")
    del tensors["lm_head.weight"]
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.mark.parametrize(
    ("change", "arguments", "words"),
    [
        (None, {"tokens": None, "text": "w2 w3"}, "too short: it has 3 tokens, and one chunk takes 12"),
        (None, {"tokens": list(range(3, 30)) * 4, "context": 100}, "context is 100 tokens, but .* at most 64"),
        (None, {"tokens": [32] * 12}, "token 32 is past the 32"),
        (None, {"tokens": [0.5] * 12}, "expected one row of ids"),
        (None, {"text": "w2"}, "not both"),
        (None, {"by": "head"}, "expected layer or role"),
        (None, {"device": "gpu"}, "the device is 'gpu'"),
        (with_nan, {}, "candidate has NaN"),
        (without_a_weight, {}, "lm_head.weight.*at random"),
        (lambda folder: save_tiny(folder, words=["w0", "w1", "other"]), {}, "disagree: token 2 is 'other'"),
        (lambda folder: save_tiny(folder, words=["w0", "w1", "w2"]), {}, "disagree: .*lacks token 3"),
        (lambda folder: save_tiny(folder, "bert"), {}, "sees later tokens"),
    ],
)
def test_a_refusal_names_its_cause(change, arguments, words, pair):
    if change:
        change(pair[1])
    with pytest.raises(qfs.Error, match=words):
        score(*pair, **arguments)


def run_score(*words):
    return subprocess.run([sys.executable, "-m", "qfs", "score", *map(str, words)], capture_output=True, text=True)


def test_the_command_prints_a_table_and_notes_quantized_activations(pair, tmp_path):
    np.save(tmp_path / "ids.npy", some_tokens())
    tensors = load_file(pair[1] / "model.safetensors")
    name = "model.layers.0.mlp.up_proj"
    weights = {key: torch.from_numpy(tensor) for key, tensor in tensors.items()}
    weights |= {
        f"{name}.weight": weights[f"{name}.weight"].to(torch.float8_e4m3fn),
        f"{name}.weight_scale": torch.ones(1),
    }
    safetensors.torch.save_file(weights, pair[1] / "model.safetensors", {"format": "pt"})
    config = json.loads((pair[1] / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "fp8", "activation_scheme": "dynamic"}
    (pair[1] / "config.json").write_text(json.dumps(config))
    result = run_score(*pair, "--tokens", tmp_path / "ids.npy", "--context", CONTEXT, "--by", "role", "-o", "threads=1")
    want = figures_of(score(*pair))
    assert result.returncode == 0 and "Loading weights" not in result.stderr
    assert re.search(rf"^candidate .* {want['perplexity']:.3f} +{want['mean']:.4f} ", result.stdout, re.MULTILINE)
    assert "candidate: It also quantizes activations" in result.stdout and "\ndown " in result.stdout


def test_llama_perplexity_agrees(original, workshop, quantized, tmp_path):
    reference = smollm2(original, workshop, "F16")
    common = ["llama-perplexity", "-f", TEXT, "-c", "512", "--chunks", "4", "--kl-divergence-base", tmp_path / "base"]
    subprocess.run([*common, "-m", reference], check=True, capture_output=True)
    printed = subprocess.run([*common, "-m", quantized, "--kl-divergence"], check=True, capture_output=True, text=True)
    labels = {
        "perplexity": r"Mean PPL\(Q\)",
        "original": r"Mean PPL\(base\)",
        "mean": "Mean +KLD",
        "top1": "Same top p",
    }
    text = printed.stdout + printed.stderr
    want = {key: float(re.search(rf"^{label} *: *([\d.]+)", text, re.MULTILINE)[1]) for key, label in labels.items()}
    want["top1"] /= 100
    got = figures_of(json.loads(run_score(original, quantized, "--text", TEXT, "--chunks", 4, "--json").stdout))
    assert {key: got[key] for key in want} == pytest.approx(want, rel=0.03)


def test_a_model_whose_head_cannot_run_alone_is_refused(tmp_path):
    """ProphetNet's head takes several streams of hidden states."""
    sizes = {"vocab_size": 32, "hidden_size": 32, "decoder_ffn_dim": 32, "num_decoder_layers": 1}
    config = transformers.ProphetNetConfig(**sizes, num_decoder_attention_heads=2, is_encoder_decoder=False)
    transformers.ProphetNetForCausalLM(config).save_pretrained(tmp_path)
    with pytest.raises(qfs.UnsupportedError, match="need more than its head"):
        score(tmp_path, tmp_path)
