"""Vercel's AI SDK in Node: its default provider, which speaks Responses, and its chat provider; plain and streamed."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from server.dialects.common import ANSWER, BREST, THOUGHT, watching_prompts

FOLDER = Path(__file__).parent / "node"
pytestmark = pytest.mark.skipif(
    not (shutil.which("node") and (FOLDER / "node_modules").exists()),
    reason="it needs Node and `npm install --no-package-lock --prefix tests/server/dialects/node`",
)


def test_a_tool_loop_a_conversation_and_an_object(caller, talker, reporter):
    with watching_prompts(caller) as steps, watching_prompts(talker) as turns:
        command = ["node", FOLDER / "vercel.mjs", caller.url, talker.url, reporter.url]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    results = json.loads(done.stdout.splitlines()[-1])
    assert len(results) == 4
    for result in results:
        assert (result["ports"][0], len(result["ports"])) == (["Brest", "Cork"], 3)
        assert (result["text"], result["object"]) == (ANSWER, BREST.model_dump())
        status, is_retryable, message = result["overflow"]
        assert (status, is_retryable, "exceeds the available context size" in message) == (400, False, True)
    assert [prompt.count("Calm at Brest \ufffd") for prompt in steps] == [0, 1, 2] * 4
    # The default provider sends earlier reasoning and text only as references. The chat provider sends no reasoning.
    assert [prompt.count(THOUGHT) for prompt in steps[:6]] == [0, 1, 2] * 2
    assert [prompt.count(ANSWER) for prompt in turns] == [0, 1] * 4
