"""How far the outputs of quantized models are from an original's, by llama-perplexity's protocol."""

from __future__ import annotations

import dataclasses
import importlib.util
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

from qfs import _report
from qfs._model import Model
from qfs._options import Options, Source
from qfs._plans import local_path, opened_sides, patiently
from qfs._progress import Bar
from qfs.errors import MisuseError, UnsupportedError
from qfs.scoring._tokens import check_same_vocabulary, chunks_of

if TYPE_CHECKING:
    import torch

    from qfs.scoring._figures import Tally
    from qfs.scoring._language_model import Group, LanguageModel

_SHORTEST_CONTEXT = 4
# Each run keeps its hidden states for a batch. Those of a round share the original's logits.
_RUNS_IN_A_ROUND = 12
_WEIGHTS_ALONE = "It also quantizes activations or the KV cache as it runs. These figures cover its weights alone."


@dataclasses.dataclass
class _Run:
    """A candidate, or the original with one group of a candidate's weights."""

    model: LanguageModel
    tally: Tally
    group: Group | None = None


def _check_arguments(candidate_count: int, text: Any, tokens: Any, context: Any, chunks: Any, by: Any) -> None:
    if not candidate_count:
        raise MisuseError("a score needs an original and at least one candidate")
    if (text is None) == (tokens is None):
        raise MisuseError("a score needs either a text or tokens, and not both")
    if text is not None and not isinstance(text, str):
        raise MisuseError(f"text is a {type(text).__name__}; expected the text itself, as a str")
    if not isinstance(context, int) or context < _SHORTEST_CONTEXT:
        raise MisuseError(f"the context is {context!r}; expected a whole number of at least {_SHORTEST_CONTEXT}")
    if chunks is not None and (not isinstance(chunks, int) or chunks < 1):
        raise MisuseError(f"chunks is {chunks!r}; expected a whole number of at least 1")
    if by not in (None, "layer", "role"):
        raise MisuseError(f"by is {by!r}; expected layer or role")
    for package in "torch", "transformers":
        if not importlib.util.find_spec(package):
            raise UnsupportedError(
                f"a score runs the models, so it needs {package}; install it with `pip install {package}`"
            )


def _measure(original: LanguageModel, runs: list[_Run], chunks: torch.Tensor, bar: Bar) -> Tally:
    """Fills the runs' tallies, and gives the original's. Only one batch's hidden states are kept at a time."""
    from qfs.scoring._figures import Tally, add_pieces

    own_tally = Tally(original.name)
    total = len(chunks) * (len(runs) + 1)
    done = 0
    bar.draw("scoring", done, total)

    def hidden_states(model: LanguageModel, batch: torch.Tensor) -> torch.Tensor:
        nonlocal done
        states = model.hidden_states(batch, lambda share: bar.draw("scoring", done + share * len(batch), total))
        done += len(batch)
        return states

    for batch in chunks.split(original.chunks_in_a_batch(chunks.shape[1])):
        next_tokens = batch[:, batch.shape[1] // 2 + 1 :].flatten()
        own_states = hidden_states(original, batch)
        for first in range(0, len(runs), _RUNS_IN_A_ROUND):
            others = [
                (run.model, hidden_states(run.model, batch), run.tally)
                for run in runs[first : first + _RUNS_IN_A_ROUND]
            ]
            # The original's own figures are counted in the first round only.
            tally = own_tally if first == 0 else None
            add_pieces((original, own_states, tally), others, next_tokens)
    return own_tally


def _sizes(model: Model) -> dict[str, Any]:
    stored_bytes = sum(tensor.stored_bytes for tensor in model.values())
    return {"bytes": stored_bytes, "bits": 8 * stored_bytes / sum(tensor.size for tensor in model.values())}


def _describe(model: Model, label: str, runs: list[_Run], chunk_count: int, by: str | None) -> dict[str, Any]:
    """Gives a candidate's part of the result. Its own run comes first, and then those of its groups."""
    tally = runs[0].tally
    described = {
        "source": runs[0].model.name,
        "label": label,
        **_sizes(model),
        "perplexity": tally.perplexity(),
        "top1": tally.top1(),
        "kld": tally.divergence(chunk_count),
        "notes": [_WEIGHTS_ALONE] if model.manifest.get("quantizes_activations") else [],
    }
    groups = [
        {"name": run.group.name, "bytes": run.group.stored_bytes, "kld": run.tally.divergence(chunk_count)["mean"]}
        for run in runs
        if run.group
    ]
    return described | {"groups": groups} if by else described


def _score(
    models: list[Model], names: list[str], ids: list[list[int]], by: str | None, device: Any, bar: Bar
) -> dict[str, Any]:
    import torch

    from qfs.scoring._figures import Tally
    from qfs.scoring._language_model import LanguageModel

    chunks = torch.tensor(ids)
    original, *candidates = (LanguageModel.load(model, name, device) for model, name in zip(models, names, strict=True))
    for model in original, *candidates:
        model.check_takes(chunks)
    runs_of_each = []
    for candidate in candidates:
        groups = candidate.groups_for(original, by) if by else []
        hybrids = [_Run(original.with_weights_of(group), Tally(candidate.name), group) for group in groups]
        runs_of_each.append([_Run(candidate, Tally(candidate.name)), *hybrids])

    runs = list(itertools.chain(*runs_of_each))
    if by:
        bar.say(f"each {by} of each candidate takes a run: {len(runs) + 1} runs in all")
    own_tally = _measure(original, runs, chunks, bar)
    labels = _report.labels_of(names[1:])
    described = [
        _describe(model, label, own_runs, len(chunks), by)
        for model, label, own_runs in zip(models[1:], labels, runs_of_each, strict=True)
    ]
    return {
        "context": chunks.shape[1],
        "chunks": len(chunks),
        "tokens": own_tally.position_count(),
        **({"by": by} if by else {}),
        "original": {"source": original.name, **_sizes(models[0]), "perplexity": own_tally.perplexity()},
        "candidates": described,
    }


def score(
    original: Source | Model,
    *candidates: Source | Model,
    text: str | None = None,
    tokens: Sequence[int] | None = None,
    context: int = 512,
    chunks: int | None = None,
    by: str | None = None,
    device: Any = None,
    html: Source | None = None,
    progress: bool = True,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Gives what `qfs score --json` prints: each candidate's perplexity, KL divergence and top-1 agreement.

    The models run in float32 with packed weights, on chunks of `context` tokens. With `by`, each "layer" or "role" of
    each candidate takes one more run. Pass open models to give each its own options."""
    _check_arguments(len(candidates), text, tokens, context, chunks, by)
    page = None if html is None else local_path(html)
    if page is not None:
        _report.check_path(page)
    bar = Bar(progress)
    with opened_sides([original, *candidates], options) as sides, patiently(sides):
        models = [Model(side) for side in sides]
        names = [side.name for side in sides]
        for model, name in zip(models[1:], names[1:], strict=True):
            check_same_vocabulary(models[0], names[0], model, name)
        ids = chunks_of(models[0], names[0], text, tokens, context)[:chunks]
        try:
            result = _score(models, names, ids, by, device, bar)
        finally:
            bar.erase()
    if page is not None:
        _report.write_score(result, page)
    return result
