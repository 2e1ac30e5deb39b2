"""The scheduler on a back end of plain lists, whose logits depend on all that a sequence holds."""

import random
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support.toy_backend import KINDS, Oracle, Rig

from lastword.core.cells import Span
from lastword.core.events import Failed, Finished
from lastword.core.request import Gbnf, JsonSchema
from lastword.decoding.rules.closing import Closing
from lastword.decoding.transcript import Pick
from lastword.memory.backend import PassError
from lastword.scheduler import scheduler
from lastword.scheduler.jobs import Job
from lastword.scheduler.sequence import Sequence

LETTERS = {"type": "array", "items": {"type": "string", "pattern": "^[a-z]$"}, "uniqueItems": True, "minItems": 12}


def words(seed, count):
    return tuple(random.Random(seed).choices(range(97, 123), k=count))


def test_it_imports_no_engine_library():
    check = "import sys, lastword.scheduler.scheduler; sys.exit('llama_cpp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


@pytest.mark.parametrize("overlaps", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_crowd_gets_the_replies_of_lone_runs(kind, overlaps):
    wishes = [
        {
            "prompt": words(number % 3, 60) + words(number, 5),
            "constraint": [None, JsonSchema(LETTERS), JsonSchema({"type": "string"})][number % 3],
            "stop": ("zz",),
            "seed": number,
            "max_tokens": 70,
            "on_length": ["cut", "close"][number % 2],
            "stream": number % 4 > 1,
        }
        for number in range(12)
    ]
    with Rig("attention", slots=1) as alone:
        expected = [alone.ask(**wish).content for wish in wishes]
    with Rig(kind, overlaps, drafter=(oracle := Oracle()), pool_size=300) as rig:
        replies = rig.ask_all(wishes) + [rig.ask(**wish) for wish in wishes[:4]]
    assert [reply.content for reply in replies] == expected + expected[:4]
    assert rig.engine.preemptions > 0
    assert sum(reply.finished.meter.accepted for reply in replies) > 0
    assert all(oracle.held.get(slot.id, []) == slot.cells for slot in rig.engine._slots.all)


def test_a_pass_is_launched_before_the_decoder_has_taken_its_token():
    with Rig("attention", overlaps=True) as rig:
        (decoder,), ahead = rig.prepare(prompt=words(0, 5), max_tokens=40), []
        rig.backend.on_launch = lambda runs: ahead.append(runs[0].position == len(decoder.transcript.tokens))
        rig.start([decoder]).result()
    assert sum(ahead) == 39


def test_a_slow_sequence_sits_out_while_another_finishes():
    with Rig("attention") as rig:
        (slow,) = rig.prepare(prompt=words(0, 5), constraint=Gbnf("root ::= [a-z]{30} [0-9]"), max_tokens=40)
        blocked, free, mask = threading.Event(), threading.Event(), slow.mask

        def stuck_on_a_worker():
            if threading.current_thread() is rig.engine._thread:
                until = time.thread_time() + 0.1  # Slowness is judged by processor time.
                while time.thread_time() < until:
                    pass
            else:
                blocked.set()
                assert free.wait(60)
            return mask()

        slow.mask = stuck_on_a_worker
        later = rig.start([slow])
        assert blocked.wait(60)
        assert rig.ask(prompt=words(1, 5), max_tokens=50).finished.completion_tokens == 50
        assert not slow.done
        free.set()
        assert later.result().finished.reason == "stop"


def test_closing_is_not_done_on_the_loops_thread(monkeypatch):
    with Rig("attention") as rig:
        (decoder,) = rig.prepare(
            prompt=words(0, 5), constraint=Gbnf('root ::= [a-z]+ "!!!!!!!"'), max_tokens=20, on_length="close"
        )
        threads, close = [], Closing._close
        monkeypatch.setattr(Closing, "_close", lambda rule: threads.append(threading.current_thread()) or close(rule))
        assert rig.start([decoder]).result().content.endswith("!!!!!!!")
    assert len(threads) == 1
    assert threads[0] is not rig.engine._thread


@pytest.mark.parametrize(
    ("milliseconds", "longest_gap"),
    [
        pytest.param({1: 17.5, 32: 91, 512: 445}, 0.5, id="experts"),
        pytest.param({1: 17.5, 32: 91, 2048: 840}, 0.5, id="experts in large passes"),
        pytest.param({1: 8.15, 2048: 315}, 0.25, id="dense"),
        pytest.param({1: 1, 512: 200}, 0.07, id="tiny"),
    ],
)
def test_a_long_prompt_and_a_stream_share_the_time(milliseconds, longest_gap, monkeypatch):
    """The clock is simulated: `milliseconds` are what passes of so many tokens take."""
    now, passes, size = [0.0], [], 8192

    def take_time(runs):
        cells = sum(len(run.cells) for run in runs)
        passes.append((cells, np.interp(cells, list(milliseconds), list(milliseconds.values())) / 1000))
        now[0] += passes[-1][1]

    monkeypatch.setattr(scheduler, "time", SimpleNamespace(perf_counter=lambda: now[0], thread_time=lambda: 0))
    with Rig("attention", pool_size=4 * size, pass_size=max(milliseconds)) as rig:
        rig.backend.on_launch = take_time
        rig.ask(prompt=words(0, size), max_tokens=1)
        alone = now[0]
        rig.ask(prompt=words(1, 5), max_tokens=30, stream=True)
        passes.clear()
        stream = rig.prepare(prompt=words(2, 5), max_tokens=size, stream=True)
        with rig.engine._changed:
            stop = rig.service.start(stream, lambda *_: None)
            long = rig.start(rig.prepare(prompt=words(3, size), max_tokens=1))
        long.result()
        stop()
    meanwhile = passes[: max(index for index, (cells, _) in enumerate(passes) if cells > 1) + 1]
    seconds = sum(each for _, each in meanwhile)
    assert alone / seconds > 0.6
    assert len(meanwhile) * milliseconds[1] / 1000 / seconds > 0.2
    assert max(each for _, each in meanwhile) < longest_gap


def test_a_job_that_waits_for_a_prefix_holds_up_no_other():
    long = words(0, 200)
    with Rig("attention", pass_size=16) as rig:
        rig.ask_all([{"prompt": prompt, "max_tokens": 1} for prompt in ((*long, 97), (*long, 98), words(1, 5))])
    first_pass = rig.backend.passes[0]
    assert words(1, 5) in [tuple(run.cells) for run in first_pass]
    assert rig.backend.cells_fed < 250


@pytest.mark.parametrize("kind", ["recurrent", "window"])
def test_a_retry_feeds_about_what_it_takes_back(kind):
    wish = {"prompt": words(0, 400), "constraint": JsonSchema(LETTERS | {"minItems": 20}), "temperature": 0}
    with Rig("attention") as cuttable, Rig(kind) as other:
        assert other.ask(**wish).content == cuttable.ask(**wish).content
    assert cuttable.backend.cuts > 20
    assert other.backend.cells_fed < 3 * cuttable.backend.cells_fed


@pytest.mark.parametrize("kind", KINDS)
def test_a_span_is_fed_whole_and_reused_only_for_the_same_media(kind):
    def ask(rig, digest, question):
        (decoder,) = rig.prepare(prompt=words(0, 20), max_tokens=10)
        span = Span(start=20, size=30, positions=6, digest=digest)
        prompt = [*words(0, 20), *span.cells(), *words(question, 12)]
        return rig.start([type(decoder)(replace(decoder.task, prompt=prompt, spans=(span,)))]).result()

    with Rig(kind, pass_size=32, slots=1) as rig:
        replies = [ask(rig, digest, question) for digest, question in [(b"a", 1), (b"a", 1), (b"b", 1)]]
    assert replies[0].content == replies[1].content != replies[2].content
    cached = [reply.finished.meter.cached_tokens for reply in replies]
    assert cached[1] >= 50
    assert cached[2] <= 20
    media = [run for runs in rig.backend.passes for run in runs if min(run.cells) < 0]
    assert [(run.position, len(run.cells), run.media.span.digest) for run in media] == [(20, 30, b"a"), (20, 30, b"b")]


def test_no_drafter_is_asked_where_no_draft_can_pay():
    asked = []

    class Counting(Oracle):
        def guess(self, wanted, market):
            asked.append(wanted)
            return super().guess(wanted, market)

    with Rig("attention", drafter=Counting()) as rig:
        rig.engine._pacer.least_chance = lambda *_: 1.0
        rig.ask(prompt=words(0, 5), max_tokens=20)
    assert asked == []


@pytest.mark.parametrize("method", ["guess", "observe", "cut", "copy"])
def test_a_drafters_failure_costs_no_request(method):
    drafter, failures = Oracle(), []
    setattr(drafter, method, lambda *_: failures.append(method) or 1 / 0)
    with Rig("attention", drafter=drafter) as rig:
        replies = rig.ask_all([{"prompt": words(0, 80) + words(seed, 5), "max_tokens": 5} for seed in (1, 2)])
    assert [reply.finished.completion_tokens for reply in replies] == [5, 5]
    assert failures


def test_a_worker_that_returns_while_its_sequence_stands_at_an_image_loses_no_events():
    with Rig("recurrent", slots=1) as rig:
        (decoder,) = rig.prepare(prompt=words(0, 20), max_tokens=3)
        decoder = type(decoder)(replace(decoder.task, spans=(Span(start=0, size=5, positions=5, digest=b"a"),)))
        while not decoder.done:
            decoder.commit(Pick(97))
        delivered, slot = [], rig.engine._slots.claim(rig.engine._slots.all[0], 0, decoder.task.spans, b"")
        sequence = Sequence(Job(decoder, delivered.extend), slot, 0, [])
        sequence.away = Future()
        sequence.away.set_result([])
        assert sequence.span
        with rig.engine._changed:
            rig.engine._running.append(sequence)
            rig.engine._changed.notify()
        rig.ask(prompt=words(1, 5), max_tokens=1)
    assert isinstance(delivered[-1], Finished)


def test_a_failed_pass_fails_only_its_own_requests():
    doomed, later = {"prompt": words(0, 40), "max_tokens": 5}, {"prompt": words(1, 5), "max_tokens": 20}

    def run_out_of_memory(runs):
        if len(rig.backend.passes) == 1 and len(runs[0].cells) > 1:
            raise PassError("the forward pass failed: out of memory", [runs[0].sequence])

    with Rig("attention") as healthy, Rig("attention", pass_size=16, slots=1) as rig:
        rig.backend.on_launch = run_out_of_memory
        with rig.engine._changed:
            failed, waiting = (rig.start(rig.prepare(**wish)) for wish in (doomed, later))
        assert "out of memory" in str(failed.events()[-1].error)
        assert waiting.result().content == healthy.ask(**later).content
        assert rig.ask(**doomed).content == healthy.ask(**doomed).content
        assert not rig.engine.failure


def test_a_request_that_sat_out_a_failed_pass_reads_its_tokens_again_if_they_were_lost():
    wishes = [{"prompt": words(seed, 30), "max_tokens": 20} for seed in (0, 1)]

    def spoil_all(runs):
        if len(rig.backend.passes) == 1 and len(runs[0].cells) > 1:
            rig.backend.on_launch = lambda runs: None
            raise PassError("the forward pass failed", range(4))

    with Rig("recurrent") as healthy, Rig("recurrent", pass_size=8) as rig:
        rig.backend.on_launch = spoil_all
        with rig.engine._changed:
            first, second = (rig.start(rig.prepare(**wish)) for wish in wishes)
        assert isinstance(first.events()[-1], Failed)
        assert second.result().content == healthy.ask(**wishes[1]).content


def test_the_engine_stops_if_no_pass_works_any_more():
    def lose_the_device(runs):
        raise PassError("the device is lost", [runs[0].sequence])

    with Rig("attention") as rig:
        rig.backend.on_launch = lose_the_device
        assert isinstance(rig.start(rig.prepare(prompt=words(0, 5))).events()[-1], Failed)
        assert rig.engine.failure == "the engine has stopped: the device is lost"
