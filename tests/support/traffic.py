"""Random traffic for an engine, and the cold runs that its logits must equal."""

import os
import random
from collections import Counter
from contextlib import closing
from queue import SimpleQueue

import numpy as np

from lastword.core.events import Failed, Finished
from lastword.core.request import JsonSchema, Options, Request
from lastword.decoding.branch import RunningBranch
from lastword.decoding.decoder import Decoder
from lastword.drafting.drafts import DraftCosts, Drafting, Guess, HitRates
from lastword.drafting.lookup import Lookup
from lastword.engines.llama.backend import LlamaBackend
from lastword.engines.llama.model import LoadedModel
from lastword.memory.backend import Run
from lastword.scheduler.sequence import Sequence
from lastword.scheduler.settings import Settings
from lastword.service import Service
from support.servers import eager, engine_for

EXACT_CACHE = {"key_type": "f32", "value_type": "f32"}
EXACT = EXACT_CACHE | {"flash_attention": "off", "threads": 1}
ROUNDING = 0.1 if os.environ.get("LASTWORD_TEST_GPU") else 0.02
"""How far logits, whose spread is 10, may differ between passes. A GPU rounds some operands to half precision."""
DISTINCT = JsonSchema(
    {"type": "array", "items": {"type": "string", "pattern": "^[a-e]$"}, "uniqueItems": True, "minItems": 4}
)


class Traffic:
    """Random requests that build on each other, and a record of each row that a decoder was shown."""

    def __init__(self, service, monkeypatch):
        self.service, self.pick = service, random.Random(0)
        self.rows, self.happened = [], Counter()
        self.histories = [self.words(50)]
        self.cancels = {}
        choose, commit, verify = Decoder.choose, Decoder.commit, Sequence.verify

        def watched_choose(decoder, row):
            self.rows.append((tuple(decoder.transcript.tokens), row.copy()))
            if decoder.transcript.generated > 4 and (cancel := self.cancels.pop(decoder, None)):
                cancel()
            return choose(decoder, row)

        def watched_commit(decoder, pick, origin="sampled"):
            size = len(decoder.transcript.tokens)
            commit(decoder, pick, origin)
            self.happened["retry"] += len(decoder.transcript.tokens) <= size and not decoder.done

        def watched_verify(sequence, rows=()):
            verify(sequence, rows)
            outcomes = sequence.outcomes
            is_rejected = len(rows) > 1 and not all(was_right for _, was_right in outcomes)
            self.happened["rejection in a crowd"] += is_rejected and self.num_drafting > 1
            self.happened["end on a rejected draft"] += is_rejected and sequence.decoder.done

        def guesses(lookup, drafting):
            """Often right, since the bias below favours these tokens."""
            return [Guess(self.guesser.choice(b"ab"), 0.9, "test")]

        def watched_launch(runs):
            self.num_drafting = sum(len(run.outputs) > 1 for run in runs)
            return launch(runs)

        launch, service.engine._backend.launch = service.engine._backend.launch, watched_launch
        self.guesser = random.Random(1)
        monkeypatch.setattr(Decoder, "choose", watched_choose)
        monkeypatch.setattr(Decoder, "commit", watched_commit)
        monkeypatch.setattr(Sequence, "verify", watched_verify)
        monkeypatch.setattr(Lookup, "guesses", guesses)
        eager(service)

    def words(self, count):
        return tuple(self.pick.choices(range(97, 123), k=count))

    def request(self, kind):
        pick, history = self.pick, self.pick.choice(self.histories[-2:])
        if len(history) > 120 or (kind != "continuation" and pick.random() < 0.5):
            history = history[: pick.randrange(1, 60)]
        return Request(
            prompt=history + self.words(pick.randrange(1, 4)),
            constraint=DISTINCT if kind == "guards" else None,
            choices={"crowd": 4, "continuation": 2}.get(kind, 1),
            stop=("b", "c") if kind == "stop" else (),
            logit_bias=((97, 30), (98, 30), (99, 30)) if kind == "stop" else (),
            options=Options(max_tokens=100 if kind == "crowd" else 30, temperature=20, seed=pick.randrange(999)),
        )

    def play(self, kinds):
        ends, prepared = SimpleQueue(), [self.service.prepare(self.request(kind)) for kind in kinds]
        started = [decoder for decoders in prepared for decoder in decoders]
        with self.service.engine._changed:  # All arrive between the same two steps.
            for kind, decoders in zip(kinds, prepared, strict=True):
                cancel = self.service.start(decoders, lambda _, events: ends.put(events))
                if kind == "cancel":
                    self.cancels[decoders[0]] = lambda cancel=cancel: (cancel(), ends.put(["cancelled"]))
        for _ in started:
            end = ends.get(timeout=120)[-1]
            assert not isinstance(end, Failed), end
            self.happened["cancellation"] += end == "cancelled"
            if isinstance(end, Finished):
                self.happened["reuse"] += end.meter.cached_tokens > 0
                self.happened["accepted draft"] += end.meter.accepted > 0
        self.histories.append(tuple(started[0].transcript.tokens))

    def play_all(self, rounds):
        for number in range(rounds):
            if number % 4 == 0:
                self.play(self.pick.sample(["plain", "guards", "cancel", "continuation", "crowd"], 2))
            self.play(["stop" if number % 2 else "continuation"])
        self.play(["crowd", "guards", "cancel"])
        self.happened["preemption"] = self.service.engine.preemptions


def watch_branches(monkeypatch):
    """Lists each row that a branch is shown, with the tokens that it follows."""
    rows, parents, start, advance = [], {}, Decoder._resume_search, RunningBranch.advance

    def watched_start(decoder):
        start(decoder)
        parents.update((branch, decoder.transcript.tokens[: branch.start]) for branch in decoder.branches)

    def watched_advance(branch, row):
        rows.append(((*parents[branch], *branch.tokens), row.copy()))
        advance(branch, row)

    monkeypatch.setattr(Decoder, "_resume_search", watched_start)
    monkeypatch.setattr(RunningBranch, "advance", watched_advance)
    return rows


def assert_rows_are_cold(path, rows, context_size=256):
    settings = Settings(context_size=context_size, **EXACT)
    with closing(LoadedModel(path)) as model, closing(LlamaBackend(model, settings)) as cold:
        held = ()
        for tokens, logits in sorted(rows, key=lambda row: row[0]):
            if tokens != held:
                if tokens[: len(held)] != held:
                    cold.clear(0)
                    held = ()
                fresh = tokens[len(held) :]
                assert cold.launch([Run(0, len(held), fresh, [len(fresh) - 1])])
                right, held = cold.collect().logits[0].copy(), tokens
            np.testing.assert_allclose(logits, right, atol=ROUNDING, err_msg=str(tokens))


def watch_head(drafter):
    """Lists what the head first says after each pass, with the tokens that it then stands on."""
    head, guess, observe = drafter._memory._head, drafter.guess, drafter.observe
    forward, seen, tokens, begun = head.forward, [], {}, set()
    spoiled = []  # Where the model's row was gone, which the head is allowed to suffer from.

    def watched_guess(wanted, market):
        for each in wanted:
            tokens[each.slot] = tuple(each.transcript.tokens[: drafter._memory.size(each.slot) + 1])
        # So that it is asked even where another drafter is sure.
        chances = [each.best_chance for each in wanted]
        for each in wanted:
            each.best_chance = 0.0
        guesses = guess(wanted, market)
        for each, chance in zip(wanted, chances, strict=True):
            each.best_chance = chance
        return guesses

    def watched_forward(runs, outputs):
        output = forward(runs, outputs)
        for run in runs:
            if run.position and len(run.rows) and not run.rows[0].any():
                spoiled.append(tuple(drafter._memory._trails[run.sequence].cells[: run.position + 1]))
        if not output:
            seen.append(None)
        elif outputs != "none":
            scores = output.logits if len(output.logits) else np.sort(output.hidden)[:, -4:]
            for run, rows in zip(runs, np.split(scores, len(runs)), strict=True):
                own = tokens[run.sequence]
                if run.sequence not in begun and not any(own[: len(start)] == start for start in spoiled):
                    seen.append((own, outputs, rows.copy()))
                begun.add(run.sequence)
        return output

    drafter.guess, head.forward = watched_guess, watched_forward
    drafter.observe = lambda *arguments: (begun.clear(), observe(*arguments))
    return seen


def assert_head_is_cold(model, settings, seen, count):
    """For `count` of the things that `watch_head` has seen."""
    with closing(engine_for(model, settings)) as engine:
        service, backend, drafter = eager(Service(engine)), engine._backend, engine._drafters[-1]
        cold = watch_head(drafter)
        for tokens, outputs, rows in random.Random(0).sample([each for each in seen if each], count):
            backend.clear(0)
            drafter.cut(0, 0)
            if runs := [Run(0, 0, tokens[:-1], [len(tokens) - 2])] * (len(tokens) > 1):
                assert backend.launch(runs)
                drafter.observe(runs, backend.collect())
                # A constraint makes DFlash2 give its logits.
                [decoder] = service.prepare(Request(prompt=tokens, constraint=DISTINCT if outputs == "all" else None))
                decoder.transcript.tokens[:] = tokens
                drafter.guess([Drafting(0, decoder.transcript, HitRates(), 3, 0)], DraftCosts(1.0))
                np.testing.assert_allclose(rows, cold.pop()[2], atol=2.5 * ROUNDING, err_msg=str(tokens))
