"""A tiny random model of any type, as transformers saves it, and the logits that any folder gives in transformers."""

import copy

import torch
import transformers
from transformers.models.auto import modeling_auto

from peers.sweep.sizes import SPECIAL_TOKENS, VOCABULARY, small_settings

CLASS_NAMES = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES | modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
TOLERANCE = 2e-4  # of the largest logit
MAX_PARAMETERS = 20_000_000
TOKENS = [SPECIAL_TOKENS + (37 * i * i + 11 * i) % (VOCABULARY - SPECIAL_TOKENS) for i in range(24)]
# MLX's affine quantization holds these values exactly, so a quantized model has the original's logits too.
WEIGHTS = torch.tensor([-1, 0, 0.5, 0.5]) / 8


def randomize(model):
    """Norms, biases and saved buffers too: at their initial values, a mix-up among them would go unseen."""
    torch.manual_seed(0)
    for tensor in model.state_dict().values():
        if not tensor.is_floating_point():
            continue
        if tensor.ndim > 1:
            tensor.copy_(WEIGHTS[torch.randint(len(WEIGHTS), tensor.shape)])
        else:
            tensor += 0.2 * torch.randn_like(tensor)


def small_config(model_type, changes):
    config_class = transformers.CONFIG_MAPPING[model_type]
    return config_class(**small_settings(config_class) | copy.deepcopy(changes))


def save_original(model_type, changes, folder):
    model_class = getattr(transformers, CLASS_NAMES[model_type])
    config = small_config(model_type, changes)
    with torch.device("meta"):
        parameters = model_class(copy.deepcopy(config)).num_parameters()
    if parameters > MAX_PARAMETERS:
        raise ValueError(f"the config is not small: it has {parameters} parameters")
    torch.manual_seed(0)
    model = model_class(config).float()
    randomize(model)
    model.save_pretrained(folder)


def load(folder, **options):
    """Fails unless the folder has every weight of the model, and no other."""
    config = transformers.AutoConfig.from_pretrained(folder)
    model, report = getattr(transformers, config.architectures[0]).from_pretrained(
        folder, config=config, dtype=torch.float32, attn_implementation="eager", output_loading_info=True, **options
    )
    for kind, names in report.items():
        if names:
            raise ValueError(f"{kind}: {sorted(names)[:3]}")
    return model


def require_same_weights(folder, original):
    """The tolerance is for norms that were stored plus one."""
    got, want = load(folder).state_dict(), load(original).state_dict()
    for name in got.keys() | want.keys():
        torch.testing.assert_close(got[name], want[name], rtol=0, atol=1e-6, msg=f"{name} is not the original's")


@torch.no_grad()
def logits_of(model):
    """For TOKENS, as an array of [tokens, vocabulary]."""
    ids = torch.tensor([TOKENS])
    others = {"decoder_input_ids": ids.flip(1)} if model.config.is_encoder_decoder else {}
    logits = model(input_ids=ids, use_cache=False, **others).logits[0].float()
    if not logits.isfinite().all():
        raise ValueError("the logits are not finite")
    return logits.numpy()
