"""A causal language model with packed weights, run in two halves: up to its head, and from there on.

Logits are too large to keep, so the hidden states are kept and the head takes a piece of them at a time. Both halves
are the model's own code, which may scale or cap what goes into its head and what comes out."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers

from qfs import _report
from qfs._model import Model
from qfs.errors import MisuseError, UnsupportedError
from qfs.torch import PackedTensor
from qfs.transformers import load_packed

# A batch decodes each weight once. Past these sizes that gains nothing, and its activations take more memory.
_MOST_TOKENS_IN_A_BATCH = 2048
_MOST_HIDDEN_VALUES_IN_A_BATCH = 1 << 22
# The two rows differ only in their last token, which a causal model does not look ahead to.
_TRIAL_TOKENS = torch.tensor([[2, 3, 4, 5], [2, 3, 4, 6]])


@dataclasses.dataclass(frozen=True)
class Group:
    """The weights of one layer or role of a candidate, by the names of their places in the original."""

    name: str
    weights: dict[str, torch.Tensor]
    stored_bytes: int


class _HeadReached(Exception):
    """Ends a forward pass, with the head's input."""


def _class_for(model: Model, name: str) -> Any:
    config = model.checkpoint.config or {}
    named = config.get("architectures") or []
    if config.get("model_type") not in transformers.CONFIG_MAPPING:
        raise UnsupportedError(f"{name} is no language model of transformers: its type is {config.get('model_type')!r}")
    if not named:
        return transformers.AutoModelForCausalLM
    cls = getattr(transformers, str(named[0]), None)
    if not cls or not cls.can_generate():
        raise UnsupportedError(f"{name} is a {named[0]}, which is no causal language model of transformers")
    return cls


def _decoder_of(network: Any) -> Any:
    """Finds the innermost model with the embedding. get_decoder() gives the whole network for some classes."""
    embedding = network.get_input_embeddings()
    models = [each for each in network.modules() if isinstance(each, transformers.PreTrainedModel)]
    return [model for model in models if any(module is embedding for module in model.modules())][-1]


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Packed weights load at once, so transformers' bar would only stand between the user and ours."""
    had_bar = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        if had_bar:
            transformers.logging.enable_progress_bar()


@dataclasses.dataclass
class LanguageModel:
    name: str
    network: Any
    decoder: Any
    replaced: dict[str, torch.Tensor] = dataclasses.field(default_factory=dict)  # weights that stand in for its own
    _decoder_output: Any = None  # for _TRIAL_TOKENS

    @classmethod
    def load(cls, model: Model, name: str, device: Any) -> LanguageModel:
        network_class = _class_for(model, name)
        with _quietly():
            network = load_packed(model, network_class, dtype="float32", device=device).eval()
        if network.config.is_encoder_decoder or network.get_output_embeddings() is None:
            raise UnsupportedError(f"{name} is a {type(network).__name__}, which is no causal language model")
        loaded = cls(name, network, _decoder_of(network))
        loaded._try_halves()
        return loaded

    def _try_halves(self) -> None:
        """Runs a few tokens whole, keeps the decoder's output for logits(), and checks that against the result."""
        head_inputs: list[torch.Tensor] = []

        def keep_output(decoder: Any, inputs: Any, output: Any) -> None:
            self._decoder_output = output

        head = self.network.get_output_embeddings()
        with (
            self.decoder.register_forward_hook(keep_output),
            head.register_forward_pre_hook(lambda _, inputs: head_inputs.append(inputs[0])),
        ):
            first, second = self._call(_TRIAL_TOKENS)
        what = f"{self.name} is a {type(self.network).__name__}"
        if not _are_close(first[:-1], second[:-1]):
            raise UnsupportedError(f"{what}, which sees later tokens, and so is no causal language model")
        is_usual = len(head_inputs) == 1 and head_inputs[0].shape[:-1] == _TRIAL_TOKENS.shape
        # The positions go in reverse, so that whatever depends on the old output or on the position would show.
        if not is_usual or not _are_close(self.logits(head_inputs[0][0].flip(0)).flip(0), first):
            raise UnsupportedError(f"{what}, whose logits need more than its head")

    def check_takes(self, chunks: torch.Tensor) -> None:
        longest = getattr(self.network.config.get_text_config(), "max_position_embeddings", None)
        if longest and 0 < longest < chunks.shape[1]:
            raise MisuseError(f"the context is {chunks.shape[1]} tokens, but {self.name} takes at most {longest}")
        known = min(len(self.network.get_input_embeddings().weight), self.vocabulary_size)
        if chunks.max() >= known:
            raise MisuseError(f"the vocabularies disagree: token {chunks.max()} is past the {known} of {self.name}")

    @property
    def vocabulary_size(self) -> int:
        return len(self.network.get_output_embeddings().weight)

    def chunks_in_a_batch(self, context: int) -> int:
        width = self.network.get_output_embeddings().weight.shape[1]
        most_tokens = int(min(_MOST_TOKENS_IN_A_BATCH, _MOST_HIDDEN_VALUES_IN_A_BATCH // width))
        return max(most_tokens // context, 1)

    def _call(self, ids: torch.Tensor) -> torch.Tensor:
        inputs = {"input_ids": ids.to(self.network.device), "use_cache": False}
        # The embedding and a head that is tied to it are two groups, so their places are kept apart.
        with torch.no_grad():
            return torch.func.functional_call(self.network, self.replaced, kwargs=inputs, tie_weights=False).logits

    def hidden_states(self, batch: torch.Tensor, report: Callable[[float], None]) -> torch.Tensor:
        """Gives the head's input at the scored positions, a row for each. `report` is told the share that is done."""

        def stop(head: Any, inputs: Any) -> None:
            raise _HeadReached(inputs[0][:, batch.shape[1] // 2 : -1].flatten(0, 1).clone())

        def tell(share: float, *call: Any) -> None:
            report(share)

        stacks = [each for each in self.decoder.modules() if isinstance(each, torch.nn.ModuleList)]
        blocks: Any = max(stacks, key=len, default=[])
        with contextlib.ExitStack() as hooks:
            hooks.enter_context(self.network.get_output_embeddings().register_forward_pre_hook(stop))
            for number, block in enumerate(blocks, 1):
                hooks.enter_context(block.register_forward_hook(functools.partial(tell, number / len(blocks))))
            try:
                self._call(batch)
            except _HeadReached as reached:
                return reached.args[0]
        raise AssertionError("_try_halves() has seen the head called")

    def logits(self, states: torch.Tensor) -> torch.Tensor:
        """Runs the trial again. The decoder gives its old output at once, and the head gets `states` instead."""
        decoder = self.decoder
        head = self.network.get_output_embeddings()
        with head.register_forward_pre_hook(lambda *_: (states[None],)), contextlib.ExitStack() as restoring:
            decoder.forward = lambda *arguments, **keywords: self._decoder_output
            restoring.callback(delattr, decoder, "forward")
            return self._call(_TRIAL_TOKENS)[0]

    def _text_weights(self) -> dict[str, tuple[str, torch.Tensor]]:
        """Gives each whole name and weight, by a key that does not depend on towers around the text model."""
        parts = {"decoder": self.decoder, "head": self.network.get_output_embeddings()}
        paths = {module: path for path, module in self.network.named_modules()}
        return {
            f"{key}.{name}": (f"{paths[part]}.{name}".lstrip("."), weight)
            for key, part in parts.items()
            for name, weight in part.state_dict(keep_vars=True).items()
        }

    def groups_for(self, original: LanguageModel, by: str) -> list[Group]:
        """Groups those of its weights that can differ from the original's, by layer or by role."""
        ours = self._text_weights()
        theirs = original._text_weights()
        unpaired = ours.keys() ^ theirs.keys()
        if unpaired:
            raise UnsupportedError(f"by= cannot mix {self.name} with {original.name}: only one has {min(unpaired)}")
        members: dict[str, dict[str, torch.Tensor]] = {}
        for key, (name, _) in theirs.items():
            members.setdefault(_report.group_of(name, by), {})[name] = ours[key][1]
        own_weights = dict(theirs.values())
        groups = []
        for group, weights in members.items():
            if all(_are_known_equal(weight, own_weights[name]) for name, weight in weights.items()):
                continue
            # Tied weights are one object, and count once.
            distinct = {id(weight): weight for weight in weights.values()}
            groups.append(Group(name=group, weights=weights, stored_bytes=sum(map(_stored_bytes, distinct.values()))))
        return groups

    def with_weights_of(self, group: Group) -> LanguageModel:
        return dataclasses.replace(self, replaced=group.weights)


def _are_close(first: torch.Tensor, second: torch.Tensor) -> bool:
    """NaN is left for the score itself to report."""
    return bool(torch.allclose(first, second, rtol=1e-3, atol=1e-3, equal_nan=True))


def _stored_bytes(weight: torch.Tensor) -> int:
    """Vectors are dense, and so small that it does not matter how they were stored."""
    return int(weight.stored_bytes if isinstance(weight, PackedTensor) else weight.nbytes)


def _are_known_equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Norms are seldom quantized, and their run would only find a divergence of 0."""
    return not isinstance(first, PackedTensor) and not isinstance(second, PackedTensor) and torch.equal(first, second)
