"""Lets several sequences of a recurrent model draft in one pass.

Such a model takes a micro-batch for each length of run, and only the sequences of the last shared one can take tokens
back. So the runs are brought to one length: longer drafts are trimmed, and shorter ones are padded.
"""

from __future__ import annotations

from collections.abc import Collection

from lastword.drafting.pacing import Pacer
from lastword.memory.backend import Abilities
from lastword.scheduler.sequence import Sequence


def can_be_evened(sizes: Collection[int], abilities: Abilities) -> bool:
    """One run may be too long to take back, since it finishes alone."""
    return bool(abilities.rollback) and sum(size > (abilities.rollback or 0) + 1 for size in sizes) <= 1


def even_out(sizes: dict[Sequence, int], spare: int, abilities: Abilities, pacer: Pacer) -> None:
    """`sizes` are the runs without their drafts, and the pass has room for `spare` more cells."""
    assert abilities.rollback is not None
    assert abilities.micro_batch_size is not None
    short = {sequence: size for sequence, size in sizes.items() if size <= abilities.rollback + 1}
    # The others would not be cut back before the next pass.
    members = {each: size for each, size in short.items() if size == each.unfed and not (each.is_slow or each.inline)}
    if not members or not can_be_evened(sizes.values(), abilities):
        return
    others = [size for sequence, size in sizes.items() if sequence not in members]
    most = min(abilities.micro_batch_size // len(sizes), (spare + sum(members.values())) // len(members))

    def speed(length: int) -> float:
        tokens = len(sizes) + sum(each.draft.expected(length - size) for each, size in members.items())
        return tokens / pacer.cost(len({length, *others}), length * len(members) + sum(others))

    best = max(range(max(short.values()), min(abilities.rollback + 1, most) + 1), key=speed, default=None)
    if best is not None and speed(best) <= len(sizes) / pacer.cost(len(set(sizes.values())), sum(sizes.values())):
        best = None
    for sequence, size in members.items():
        sequence.draft.trim(0 if best is None else best - size)
        sequence.padding = 0 if best is None else best - size - len(sequence.draft.tokens)
