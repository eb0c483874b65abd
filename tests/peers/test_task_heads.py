"""from_pretrained lets transformers make up a new task's head, and nothing that a saved model was trained with."""

import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file

import qfs

SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
IMAGES = SIZES | {"image_size": 8, "patch_size": 4}
BERT = transformers.BertConfig(vocab_size=20, **SIZES)
T5 = transformers.T5Config(vocab_size=20, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
CLIP = transformers.CLIPConfig(text_config=SIZES | {"vocab_size": 20}, vision_config=IMAGES)
HALF = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
WHISPER = transformers.WhisperConfig(
    d_model=8, **{f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in HALF.items()}
)


def save(folder, cls, config, lacking=None):
    getattr(transformers, cls)(config).save_pretrained(folder)
    tensors = load_file(folder / "model.safetensors")
    kept = {name: tensor for name, tensor in tensors.items() if not (lacking and lacking in name)}
    save_file(kept, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.mark.parametrize(
    "saved, config, task",
    [
        ("T5ForConditionalGeneration", T5, "QuestionAnswering"),
        ("CLIPModel", CLIP, "ImageClassification"),
        ("WhisperForConditionalGeneration", WHISPER, "AudioClassification"),
        ("ViTForImageClassification", transformers.ViTConfig(**IMAGES), "MaskedImageModeling"),
        ("BertForMaskedLM", BERT, "SequenceClassification"),
        ("BertForMaskedLM", BERT, "PreTraining"),
    ],
)
def test_a_new_head_gets_the_saved_body(saved, config, task, tmp_path):
    cls = getattr(transformers, f"AutoModelFor{task}")
    expected, report = cls.from_pretrained(save(tmp_path, saved, config), output_loading_info=True)
    loaded = qfs.from_pretrained(tmp_path, cls).state_dict()
    body = {name: value for name, value in expected.state_dict().items() if name not in report["missing_keys"]}
    assert body and report["missing_keys"]
    torch.testing.assert_close({name: loaded[name] for name in body}, body, rtol=0, atol=0)


@pytest.mark.parametrize("cls", [transformers.AutoModelForQuestionAnswering, transformers.AutoModel])
def test_a_missing_decoder_is_no_head(cls, tmp_path):
    with pytest.raises(qfs.DamagedError, match="decoder"):
        qfs.from_pretrained(save(tmp_path, "T5ForConditionalGeneration", T5, lacking="decoder"), cls)


def test_a_saved_head_needs_its_pooler(tmp_path):
    source = save(tmp_path, "BertForSequenceClassification", BERT, lacking="pooler")
    with pytest.raises(qfs.DamagedError, match="pooler"):
        qfs.from_pretrained(source)
    assert isinstance(qfs.from_pretrained(source, transformers.AutoModel), transformers.BertModel)
