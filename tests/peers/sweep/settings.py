"""Changes of one setting at a time: each flag, float, window, activation and kind of rope."""

import dataclasses
import re

from peers.sweep.originals import small_config

# These act only in training, in initialization or on what a call returns.
IRRELEVANT = re.compile("drop|init|loss|jitter|noise|^use_cache$|^output_|^return_|^summary_|^is_|^time_step_m|^id2")
STRETCH = {"factor": 4.0, "original_max_position_embeddings": 64}
ROPES = {
    "theta": {"rope_theta": 300.0},
    "partial": {"partial_rotary_factor": 0.5},
    "linear": {"rope_type": "linear", "factor": 4.0},
    "dynamic": {"rope_type": "dynamic", "factor": 4.0},
    "yarn": {"rope_type": "yarn"} | STRETCH,
    "llama3": {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0} | STRETCH,
}


def other_value(name, value):
    """Another value for a field, or None if the sweep leaves it alone."""
    if IRRELEVANT.search(name):
        return None
    if isinstance(value, bool):
        return not value
    if isinstance(value, float):
        return 1e-3 if "eps" in name else value / 2 + 0.125
    if name == "sliding_window":
        return 8
    if name in ("hidden_act", "hidden_activation", "activation_function"):
        return "relu"
    return None


def changed_rope(rope, changes):
    """Some models have a rope for each type of layer. Those stretch only that of their full layers."""
    if "full_attention" in rope:
        return rope | {"full_attention": rope["full_attention"] | changes}
    return rope | changes


def single_changes(model_type):
    """By a label for each, the arguments that change one setting of the small config."""
    config = small_config(model_type, {})
    found = {}
    for field in dataclasses.fields(config):
        value = other_value(field.name, vars(config).get(field.name))
        if value is not None:
            found[field.name] = {field.name: value}
    if rope := getattr(config, "rope_parameters", None):
        found |= {f"rope-{kind}": {"rope_parameters": changed_rope(rope, ROPES[kind])} for kind in ROPES}
    return found
