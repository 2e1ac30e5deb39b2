"""Long conversations stay cached on models whose memory cannot be cut back."""

import random
from types import SimpleNamespace

import psutil
import pytest
from support.ggufs import random_model, scripted
from support.servers import tool

from lastword.core.cells import common_prefix
from lastword.memory.checkpoints import Allowance

MIB = 1 << 20


def agent(number):
    """Its requests: questions that each start a loop of tool calls."""
    pick = random.Random(number)

    def text(size):
        return "".join(pick.choices("abcdefgh ", k=size))

    history = [{"role": "system", "content": "You are one of several agents. " * 40}]
    for steps in (5, 5, 9, 7):
        history.append({"role": "user", "content": text(60)})
        yield list(history)
        for step in range(steps):
            call = {"id": f"c{step}", "type": "function", "function": {"name": "look", "arguments": '{"at": "x"}'}}
            history.append({"role": "assistant", "reasoning_content": text(30), "tool_calls": [call]})
            history.append({"role": "tool", "tool_call_id": f"c{step}", "content": text(40)})
            yield list(history)
        history.append({"role": "assistant", "content": text(20), "reasoning_content": text(30)})


@pytest.mark.parametrize("room", [None, 8])
@pytest.mark.parametrize(("architecture", "family"), [("qwen35", "qwen3.5"), ("gemma3", "gemma4")])
def test_interleaved_agents_reuse_what_has_not_changed(serve, tmp_path, monkeypatch, architecture, family, room):
    if room:  # Checkpoints, for all slots together.
        monkeypatch.setattr(Allowance, "total", lambda _, size: room * size)
    server = serve(random_model(tmp_path, architecture, family), context_size=32768)
    prompts, start = [], server.service.start
    monkeypatch.setattr(server.service, "start", lambda own, to: prompts.append(own[0].task.prompt) or start(own, to))
    unchanged, reused, worst = 0, 0, 1.0
    for requests in zip(*map(agent, range(3)), strict=True):
        for messages in requests:
            cached = server.plain(messages, tools=[tool("look", at="string")], max_tokens=2).cached
            if len(prompts) > 3:
                same = common_prefix(prompts[-1], prompts[-4])
                unchanged, reused, worst = unchanged + same, reused + min(cached, same), min(worst, cached / same)
    assert (len(prompts), reused / unchanged > 0.99, worst > 0.95) == (90, True, True)


@pytest.mark.parametrize(
    ("checkpoint", "free", "allowed"),
    [(1, 64_000, 1024), (150, 64_000, 3600), (800, 64_000, 19_200), (800, 8000, 4000)],
)
def test_the_default_room_follows_the_model_and_the_free_memory(monkeypatch, checkpoint, free, allowed):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=free * MIB))
    assert Allowance(None, num_slots=4).total(checkpoint * MIB) == allowed * MIB
    assert Allowance(5 * MIB, num_slots=4).total(checkpoint * MIB) == 5 * MIB


def test_a_call_inside_long_reasoning_is_all_that_is_read_again(serve, tmp_path):
    call = ["<tool_call>", '\n{"name": "look", "arguments": {"at": "x"}}\n', "</tool_call>"]
    server = serve(scripted(tmp_path, "qwen3", ["<think>", *(f" w{number}" for number in range(150)), *call]))
    engine, fed = server.service.engine, []
    backend, launch = engine._backend, engine._backend.launch
    # A scripted model has plain attention, so its back end is made to refuse every cut, as a hybrid's does.
    engine._slots.is_cuttable, backend.cut = False, lambda *_: False
    backend.launch = lambda runs: fed.extend(cell for run in runs for cell in run.cells) or launch(runs)
    backend.abilities = engine._batcher._abilities = backend.abilities._replace(rollback=0)
    whole = server.create(tools=[tool("look", at="string")], max_tokens=300)
    assert whole.choices[0].finish_reason == "tool_calls"
    assert len(fed) < whole.usage.total_tokens + 10
