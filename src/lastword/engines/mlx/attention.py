"""Attention in the shapes that Metal has fused kernels for.

In MLX 0.32 one kernel takes a few queries, and another takes more, but by default only for heads of up to 128
dimensions. Any other call writes out all scores. The check of a draft often falls between the two kernels.
"""

from __future__ import annotations

import mlx.core as mx

from lastword.engines.mlx.memory import Mask

_FEW_QUERIES = 8
_MOST_ROWS = 32
"""For the first kernel: the queries, times the query heads that share a key head."""
_HEAD_SIZES = (64, 96, 128, 192, 256)
"""Those of the first kernel."""
_WIDEST_HEAD = 128
"""Of the second kernel."""
_LONGEST_SPLIT = 32
"""Queries. Each piece reads all keys again, which does not pay for a prompt."""


def fused_attention(
    queries: mx.array, keys: mx.array, values: mx.array, scale: float, mask: Mask, sinks: mx.array | None
) -> mx.array:
    """`mx.fast.scaled_dot_product_attention`, in pieces where the whole would miss both kernels."""
    _, num_heads, count, head_size = queries.shape
    step = min(_FEW_QUERIES, _MOST_ROWS // (num_heads // keys.shape[1]))
    longest = _FEW_QUERIES if head_size <= _WIDEST_HEAD else _LONGEST_SPLIT
    if head_size not in _HEAD_SIZES or not 0 < step < count <= longest:
        return mx.fast.scaled_dot_product_attention(queries, keys, values, scale=scale, mask=mask, sinks=sinks)
    pieces = []
    for start in range(0, count, step):
        rows = slice(start, end := min(start + step, count))
        # The mask "causal" aligns the last query with the last key.
        seen = slice(keys.shape[2] - (count - end) if isinstance(mask, str) else None)
        own = mask[..., rows, :] if isinstance(mask, mx.array) and mask.shape[-2:-1] == (count,) else mask
        piece = queries[:, :, rows], keys[:, :, seen], values[:, :, seen]
        pieces.append(mx.fast.scaled_dot_product_attention(*piece, scale=scale, mask=own, sinks=sinks))
    return mx.concatenate(pieces, axis=2)
