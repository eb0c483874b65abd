"""The tokens that a score runs on, and whether two models mean the same by them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from qfs._model import Model
from qfs.errors import DamagedError, MisuseError, UnsupportedError


def _tokenizer(model: Model, name: str) -> Any:
    """Loads tokenizer.json as it stands, or gives None.

    transformers' classes would rebuild parts of it, which moves the perplexity."""
    import tokenizers

    try:
        content = model.checkpoint.files.get("tokenizer.json")
    except UnsupportedError as error:
        raise UnsupportedError(f"{name} cannot be run: {error}") from None
    if content is None:
        return None
    try:
        return tokenizers.Tokenizer.from_buffer(content)
    except Exception as error:  # tokenizers raises nothing narrower.
        raise DamagedError(f"{name}: tokenizer.json cannot be read: {error}") from None


def _vocabulary_size(model: Model) -> Any:
    config = model.checkpoint.config or {}
    return (config.get("text_config") or config).get("vocab_size")


def check_same_vocabulary(original: Model, original_name: str, candidate: Model, name: str) -> None:
    """A candidate may have more tokens, and may lack added ones and padding.

    Without tokenizers, only the sizes can be compared."""
    ours = _tokenizer(original, original_name)
    theirs = _tokenizer(candidate, name)
    if ours is None or theirs is None:
        sizes = _vocabulary_size(original), _vocabulary_size(candidate)
        if sizes[0] != sizes[1]:
            raise MisuseError(
                f"the vocabularies disagree: {name} has {sizes[1]} tokens and {original_name} has {sizes[0]}, "
                "and without both tokenizer.json files nothing shows that the difference is padding"
            )
        return
    added = ours.get_added_tokens_decoder()
    for token, number in sorted(ours.get_vocab().items(), key=lambda item: item[1]):
        other = theirs.id_to_token(number)
        if other is None and number not in added and not re.fullmatch(r"\[PAD\d+\]", token):
            raise MisuseError(f"the vocabularies disagree: {name} lacks token {number}, {token!r}, of {original_name}")
        # llama.cpp's converter spells SentencePiece's mark for a space as a space in some tokens.
        if other is not None and other.replace("\u2581", " ") != token.replace("\u2581", " "):
            raise MisuseError(
                f"the vocabularies disagree: token {number} is {other!r} in {name}, and {token!r} in {original_name}"
            )


def _tokenized(model: Model, name: str, text: str) -> tuple[list[int], int | None]:
    """Gives the text's ids, and the BOS token if the tokenizer adds one."""
    tokenizer = _tokenizer(model, name)
    if tokenizer is None:
        raise UnsupportedError(f"{name} has no tokenizer.json; pass base= with one, or tokens in place of a text")
    tokenizer.no_truncation()
    tokenizer.no_padding()
    encoding = tokenizer.encode(text)
    ids = encoding.ids
    # An added token belongs to no sequence, unlike a special one that the text itself begins with.
    adds_bos = bool(ids) and encoding.sequence_ids[0] is None
    bos = ids[0] if adds_bos else None
    return ids, bos


def _checked(tokens: Sequence[int]) -> list[int]:
    array = np.asarray(tokens)
    if array.ndim != 1 or (array.size and (array.dtype.kind not in "iu" or array.min() < 0)):
        raise MisuseError(
            f"the tokens are {array.dtype} of shape {array.shape}; expected one row of ids, none negative"
        )
    return list(array.tolist())


def chunks_of(model: Model, name: str, text: str | None, tokens: Sequence[int] | None, context: int) -> list[list[int]]:
    """The remainder is dropped. A BOS token that the tokenizer adds takes the first place of each chunk."""
    if tokens is None:
        ids, bos = _tokenized(model, name, text or "")
    else:
        ids = _checked(tokens)
        bos = None
    if len(ids) < context:
        what = "the text is too short: it has" if tokens is None else "there are too few tokens:"
        raise MisuseError(f"{what} {len(ids)} tokens, and one chunk takes {context}; give more, or a shorter context")
    chunks = [ids[start : start + context] for start in range(0, len(ids) - context + 1, context)]
    return chunks if bos is None else [[bos, *chunk[1:]] for chunk in chunks]
