"""No type of item or part ends a session, and each is read as its client meant it."""

from collections.abc import Iterable
from types import UnionType
from typing import Literal, Union, get_args, get_origin

import pytest
from anthropic.types import MessageParam
from anthropic.types.beta import BetaMessageParam
from openai.types.chat import ChatCompletionMessageParam
from openai.types.responses import ResponseInputItemParam
from server.dialects.common import watching_prompts
from support.servers import closed
from typing_extensions import get_type_hints, is_typeddict

from lastword.wire.fates import FATES, Fate

CHAT, RESPONSES, MESSAGES = PATHS = "/v1/chat/completions", "/v1/responses", "/v1/messages"
GO, DONE = {"role": "user", "content": "Go."}, {"role": "assistant", "content": "Done."}


def send(server, path, history, **fields):
    body = {"input" if path == RESPONSES else "messages": history, "max_tokens": 1, "temperature": 0} | fields
    with watching_prompts(server) as prompts:
        response = server.http.post(path, json=body)
    assert response.status_code == 200, (history, response.text)
    return prompts[0], response.json()["lastword"]


def samples(kind, outer=()):
    """Values of an SDK's type with all their fields, in which each member of each union appears."""
    origin, members = get_origin(kind), get_args(kind)
    if is_typeddict(kind) and kind not in outer:
        fields = {name: samples(hint, (*outer, kind)) for name, hint in get_type_hints(kind).items()}
        if "tools" in fields:  # Tools have tests of their own.
            fields["tools"] = [[]]
        fields = {name: values for name, values in fields.items() if values}
        count = max(map(len, fields.values()), default=1)
        return [{name: values[at % len(values)] for name, values in fields.items()} for at in range(count)]
    if origin in (Union, UnionType):
        return [value for member in members for value in samples(member, outer)]
    if origin is Literal:
        return list(members)
    if isinstance(origin, type) and issubclass(origin, Iterable) and len(members) == 1:
        return [[value] for value in samples(members[0], outer)]
    return [{}] if origin is dict else {str: ["x"], int: [1], float: [1.5], bool: [True], object: [{}]}.get(kind, [])


def types_in(entry):
    """Its own type, and those of its parts as deep as parts are read."""
    kind = entry.get("type") or "message"
    if FATES.get(kind) is Fate.LEFT_OUT:
        return {kind}
    lists = (entry.get(name) for name in ("content", "output", "summary", "tool_calls"))
    parts = (part for found in lists if isinstance(found, list) for part in found)
    return {kind}.union(*map(types_in, parts))


@pytest.mark.parametrize(
    ("path", "union"),
    [
        (CHAT, ChatCompletionMessageParam),
        (RESPONSES, ResponseInputItemParam),
        (MESSAGES, MessageParam),
        (MESSAGES, BetaMessageParam),
    ],
)
def test_every_type_of_the_sdks_has_a_fate_and_none_is_refused(talker, path, union):
    entries = samples(union)
    kinds = set().union(*map(types_in, entries))
    assert len(kinds) > 5
    assert kinds - FATES.keys() == set()
    notes = []
    for at in range(0, len(entries), 12):
        notes += send(talker, path, [GO, *entries[at : at + 12], DONE, GO])[1]["notes"]
    for kind in kinds:
        assert FATES[kind] is not Fate.LEFT_OUT or any(f"{kind!r} cannot be used" in note for note in notes), kind


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("role", ["system", "user", "assistant"])
def test_an_unknown_part_of_any_shape_is_left_out_with_one_note(talker, path, role):
    odd = {"type": "hologram", "text": {"a": "Zsecret"}, "content": 7, "source": [1], "name": None}
    prompt, report = send(talker, path, [{"role": role, "content": [odd, {"type": "text", "text": "Zkept"}, odd]}, GO])
    assert ("Zkept" in prompt, "Zsecret" in prompt) == (True, False)
    assert ("[hologram left out]" in prompt) == (role != "assistant")
    [note] = report["notes"]
    assert note.endswith("[0].content[0]: 'hologram' cannot be used here, and was left out; likewise 1 more")


@pytest.mark.parametrize("kind", ["web_search_call", "compaction", "hologram"])
def test_an_item_that_is_left_out_changes_nothing_else(talker, kind):
    item = {"type": kind, "role": "oracle", "output": 3, "tools": 4, "encrypted_content": "Zsecret"}
    prompt, report = send(talker, RESPONSES, [GO, item, DONE, GO])
    assert prompt == send(talker, RESPONSES, [GO, DONE, GO])[0]
    assert report["notes"] == [f"input[1]: {kind!r} cannot be used here, and was left out"]
    assert "Done.<|im_end|>" in send(talker, RESPONSES, [GO, DONE, item])[0]


@pytest.mark.parametrize("path", PATHS)
def test_an_image_that_has_had_its_reply_does_not_stop_a_model_that_cannot_see(talker, path):
    shown = {"role": "user", "content": [{"type": "input_image", "image_url": "data:image/png;base64,"}]}
    prompt, report = send(talker, path, [shown, DONE, GO])
    assert ("[image left out]" in prompt, len(report["notes"])) == (True, 1)


def test_an_agents_task_is_shown_unless_it_is_encrypted(talker):
    def task(text):
        parts = [{"type": "input_text", "text": "Payload:"}, {"type": "encrypted_content", "encrypted_content": text}]
        return send(talker, RESPONSES, [{"type": "agent_message", "author": "/root", "content": parts}])

    prompt, report = task("Count the boats.")
    assert ("user\nPayload:\nCount the boats." in prompt, report["notes"]) == (True, [])
    prompt, report = task("gAAAAAB" + "x_9-" * 30)
    assert ("gAAAAA" in prompt, len(report["notes"])) == (False, 1)


def test_documents_with_text_are_shown(talker):
    text = [{"type": "text", "text": "Zone"}]
    found = {"type": "search_result", "title": "Ztitle", "source": "Zurl", "content": text}
    document = {"type": "document", "source": {"type": "content", "content": "Ztwo"}}
    summary = {"role": "assistant", "content": [{"type": "compaction", "content": "Zthree"}]}
    prompt, report = send(talker, MESSAGES, [GO, summary, {"role": "user", "content": [found, document]}])
    assert ("Ztitle\nZurl\nZone\nZtwo" in prompt, "Zthree" in prompt, report["notes"]) == (True, True, [])


@pytest.mark.parametrize(
    "shape",
    [
        {"content": [{"type": "reasoning", "reasoning": "Hm."}]},
        {"content": [{"type": "reasoning", "text": "Hm."}]},
        {"content": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]},
        {"content": [{"type": "think", "think": "Hm."}]},
        {"content": [{"type": "reasoning_content", "reasoning_content": {"text": "Hm."}}]},
        {"content": [{"text": "Hm.", "thought": True}]},
        {
            "reasoning_details": [
                {"type": "reasoning.text", "text": "Hm."},
                {"type": "reasoning.encrypted", "data": "x"},
            ]
        },
        {"thinking_blocks": [{"type": "thinking", "thinking": "Hm.", "signature": "x"}]},
        {"thinking": "Hm."},
        {"reasoning": {"content": "Hm."}},
    ],
)
def test_other_clients_reasoning_is_reasoning(talker, shape):
    expected = send(talker, CHAT, [GO, {"role": "assistant", "reasoning_content": "Hm."}])[0]
    assert "Hm.\n</think>" in expected
    for path in PATHS if "content" in shape else [CHAT]:
        prompt, report = send(talker, path, [GO, {"role": "assistant"} | shape])
        assert (prompt, report["notes"]) == (expected, [])


@pytest.mark.parametrize("path", PATHS)
def test_a_quotes_offsets_follow_the_parts_as_they_were_sent(talker, path):
    schema = closed(city={"const": "Paris", "x-quote": True})
    format = {"type": "json_schema", "schema": schema}
    wish = {CHAT: {"json_schema": schema}, RESPONSES: {"text": {"format": format}}, MESSAGES: {"output_format": format}}

    def parts(*texts):
        return [{"type": "input_audio"} if text is None else {"type": "text", "text": text} for text in texts]

    cases = [(parts("ab", "", "Paris"), 4), (parts("", "", "in Paris"), 5), (parts("ab", None, "", "Paris"), 4)]
    result = {"type": "tool_result", "tool_use_id": "1", "is_error": True, "content": parts("", "cd")}
    cases += [([*parts("ab"), result, *parts("Paris")], 7), ([result, result | {"content": "Paris"}], 4)]
    for content, start in cases:
        history = [GO, DONE, {"role": "user", "content": content}]
        [field] = send(talker, path, history, max_tokens=60, reasoning_effort="none", **wish[path])[1]["fields"]
        assert field["source"] == {"message": 2, "start": start, "end": start + 5}


@pytest.mark.parametrize("path", PATHS)
def test_every_way_to_switch_thinking_works_in_every_dialect(talker, path):
    def ways(on):
        effort, kind = ("high", "enabled") if on else ("none", "disabled")
        yield from ({name: on} for name in ("enable_thinking", "thinking", "think", "reasoning"))
        yield from ({"thinking": {"type": kind}}, {"reasoning": {"effort": effort}}, {"reasoning": {"enabled": on}})
        yield from ({"reasoning_effort": effort}, {"reasoning_effort": effort.upper()}, {"think": effort})
        for variables in ({"enable_thinking": on}, {"thinking": on}, {"reasoning_effort": effort}):
            yield {"chat_template_kwargs": variables}

    with pytest.MonkeyPatch.context() as patch:
        for on in (False, True):
            opposite = {"chat_template_kwargs": {"enable_thinking": not on}}
            patch.setattr(talker.service, "defaults", talker.service.defaults.model_copy(update=opposite))
            for way in ways(on):
                prompt, report = send(talker, path, [GO], **way)
                assert ("</think>" not in prompt, report["notes"]) == (on, []), way


def test_a_tool_whose_parameters_are_null_takes_no_arguments(talker):
    ping = {"type": "function", "function": {"name": "ping", "parameters": {"title": "Null", "type": "null"}}}
    reply = talker.plain(tools=[ping], tool_choice="required", parallel_tool_calls=False)
    assert reply.calls == [("ping", "{}")]
    assert "read as no arguments" in reply.report["notes"][0]


def test_one_model_can_be_retrieved(talker):
    [listed] = talker.client.models.list()
    assert talker.client.models.retrieve(listed.id) == listed
    missing = talker.http.get("/v1/models/other/model")
    assert (missing.status_code, "'other/model'" in missing.text, listed.id in missing.text) == (404, True, True)
