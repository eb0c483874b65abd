"""An original and noisy copies of it, with numpy's figures for them."""

import numpy as np

from support.containers import write_model

ROLES = {"self_attn.q_proj": "q", "self_attn.k_proj": "k", "mlp.down_proj": "down", "mlp.experts.0.up_proj": "experts"}


def write_candidates(folder, rng, extra_names=()):
    """Gives the three folders, and the tensors of each as doubles."""
    names = [f"model.layers.{layer}.{module}.weight" for layer in (0, 2, 10) for module in ROLES]
    original = {
        name: rng.normal(0, rng.uniform(0.1, 3), (50, 3001)) for name in [*names, "lm_head.weight", *extra_names]
    }
    sides = {"original": {name: np.float32(values) for name, values in original.items()}}
    for label, dtype, noise in (("fine", np.float32, 0.01), ("coarse", np.float16, 0.1)):
        sides[label] = {
            name: dtype(values + rng.normal(0, noise * rng.uniform(0.5, 2), values.shape))
            for name, values in original.items()
        }
    folders = [write_model(folder / label, tensors) for label, tensors in sides.items()]
    return folders, [{name: np.float64(values) for name, values in tensors.items()} for tensors in sides.values()]


def figures(original, candidate, names):
    a, b = (np.concatenate([side[name].ravel() for name in names]) for side in (original, candidate))
    return {
        "rmse": np.sqrt(np.mean((a - b) ** 2)),
        "relative_rmse": np.linalg.norm(a - b) / np.linalg.norm(a),
        "max_error": np.abs(a - b).max(),
        "cosine": a @ b / np.linalg.norm(a) / np.linalg.norm(b),
    }
