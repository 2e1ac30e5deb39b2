"""A model whose logits are a known table."""

from itertools import pairwise

import numpy as np

from support.ggufs import FAMILIES, Vocabulary
from support.writer import model_path, write_model


def tabled(folder, table):
    """A model whose next token depends on its last one alone, with these probabilities. Also its logits."""
    vocabulary = Vocabulary(FAMILIES["plain"])
    pairs = [
        (vocabulary.add(last), vocabulary.add(token), p) for last, row in table.items() for token, p in row.items()
    ]
    size = len(vocabulary)
    logits, width = np.full((size, size), -40.0), size + -size % 32
    for last, token, p in pairs:
        logits[last, token] = np.log(p)
    shapes = dict.fromkeys(("attn_q", "attn_k", "attn_v", "ffn_gate", "ffn_up"), (32, width))
    shapes |= dict.fromkeys(("attn_output", "ffn_down"), (width, 32))
    tensors = {f"blk.0.{name}.weight": np.zeros(shape) for name, shape in shapes.items()}
    tensors |= {f"{name}.weight": np.ones(width) for name in ("blk.0.attn_norm", "blk.0.ffn_norm", "output_norm")}
    tensors |= {"token_embd.weight": np.eye(size, width), "output.weight": logits.T @ np.eye(size, width) / width**0.5}
    settings = {"block_count": 1, "embedding_length": width, "feed_forward_length": 32, "attention.head_count": 1}
    settings |= {"attention.key_length": 32, "attention.value_length": 32, "attention.layer_norm_rms_epsilon": 1e-12}
    return write_model(
        model_path(folder, "table", table), "llama", vocabulary, settings | {"rope.dimension_count": 32}, tensors
    ), logits


def chain(*tokens):
    """A table in which each token follows the one before it, from the end of the plain template's prompt on."""
    return {last: {token: 1} for last, token in pairwise(("\n", *tokens))}
