"""What the client is told beside the text: each token's log-probabilities, and how the turn ended."""

from __future__ import annotations

import math
import sys
from itertools import islice

import numpy as np

from lastword.core.events import CallStarted, Candidate, Finished, FinishReason, Meter
from lastword.decoding.rule import Finish
from lastword.decoding.rules import Rules
from lastword.decoding.sampler import Logits, Mask, Sampler, top
from lastword.decoding.transcript import Pick, Step, Transcript


def logprobs(
    transcript: Transcript, sampler: Sampler, token: int, own: Logits | None, adjusted: Logits, mask: Mask
) -> tuple[float, tuple[Candidate, ...]]:
    """The log-probability of `token` and the likeliest tokens, if the client has asked for them."""
    task = transcript.task
    pieces, count = task.plan.vocabulary.pieces, task.request.logprobs
    if own is None or count is None:
        return 0.0, ()
    if task.request.odds_after_sampling:
        shares = {token: 1.0} if transcript.is_greedy else sampler.drawn_from(adjusted, mask, token)
        likeliest = (Candidate(id, pieces[id], math.log(share)) for id, share in islice(shares.items(), count))
        return math.log(shares.get(token, sys.float_info.min)), tuple(likeliest)
    shifted: Logits = own - own.max()
    shifted -= np.log(np.exp(shifted).sum())
    others = top(shifted, count).tolist() if count else []
    return float(shifted[token]), tuple(Candidate(id, pieces[id], float(shifted[id])) for id in others)


def finished(
    transcript: Transcript, rules: Rules, finish: Finish, last: Step, end: Pick | None, meter: Meter
) -> Finished:
    """`last` is what the parser was still holding, and `end` the end token."""
    task, steps, stop = transcript.task, transcript.steps, transcript.parser.stopped_by
    reason: FinishReason = "length"
    if finish.is_complete:
        has_calls = any(isinstance(piece, CallStarted) for step in (*steps, last) for piece in step.pieces)
        reason = "tool_calls" if has_calls else "stop"
    is_closed = bool(finish.closing) and not finish.is_complete
    notes = [*task.notes, *(note for rule in rules.all for note in rule.notes)]
    return Finished(
        reason=reason,
        prompt_tokens=task.prompt_size,
        completion_tokens=transcript.generated + (end is not None),
        reasoning_tokens=transcript.reasoning_tokens,
        forced_tokens=sum(step.origin == "forced" for step in steps[len(task.continued) :]),
        reasoning_cut=rules.budget.has_cut,
        reasoning_settled=bool(rules.settling and rules.settling.has_settled),
        answer_closed=is_closed and (task.plan.binding or any(step.scanner for step in steps)),
        stop_string=stop if stop in task.request.stop else None,
        notes=tuple(notes),
        meter=meter,
        context_full=reason == "length" and transcript.generated >= task.limit != task.options.max_tokens,
    )
