"""A model of any architecture that reasons at random, by all of its history, and answers by a table."""

from itertools import pairwise

import numpy as np

from support.families import FAMILIES
from support.random_models import random_weights
from support.vocabulary import Vocabulary
from support.writer import model_path, write_model

_STATES = 16
_WRITERS = ("attn_output", "ffn_down", "ssm_out", "out_proj")
_THOUGHTS = (*"abcdefghijklmnopqrstuvwxyz ", ".\n")


def pondering(folder, architecture, table):
    """`table` gives the probabilities of the tokens after `</think>` and after each other, up to the turn's end.

    Each of its rows has a dimension of its own, which no layer writes to.
    """
    vocabulary = Vocabulary(FAMILIES["lfm2.5"])
    table = {"\n": {"<think>": 1}} | table
    rows = {vocabulary.add(last): {vocabulary.add(token): p for token, p in row.items()} for last, row in table.items()}
    settings, weights = random_weights(architecture, vocabulary)
    tensors = weights.tensors
    for name, tensor in tensors.items():
        if any(writer in name for writer in _WRITERS):
            np.moveaxis(tensor, -1 if name.endswith("bias") else -2, 0)[:_STATES] = 0
    embeddings, output = tensors["token_embd.weight"], tensors["output.weight"]
    thoughts = [vocabulary[piece] for piece in _THOUGHTS]
    output[np.setdiff1d(range(len(vocabulary)), thoughts)] = 0
    embeddings[:, :_STATES] = output[:, :_STATES] = 0
    for state, (last, row) in enumerate(rows.items()):
        embeddings[last, state] = 1e4
        for token, p in row.items():
            output[token, state] = (40 + np.log(p)) / np.sqrt(output.shape[1])
    path = model_path(folder, f"pondering-{architecture}", table)
    return write_model(path, architecture, vocabulary, settings, tensors)


def answering(*choices):
    """A table for an answer whose tokens are each a text, or several texts with their probabilities."""
    rows = [{each: 1} if isinstance(each, str) else each for each in ("</think>", *choices, "<|im_end|>")]
    return {last: following for row, following in pairwise(rows) for last in row}
