"""Scripts for a model that wants to write given members, in an answer or in any family's call."""

import json

from support.servers import closed

_CALLS = {
    "qwen3": (["<tool_call>", '\n{"name": "f", "arguments": {'], '"{}": ', ", ", ["}}\n", "</tool_call>"]),
    "qwen3.5": (["<tool_call>", "\n", "<", "function", "=", "f", ">\n"], "", "", ["</function>\n", "</tool_call>"]),
    "lfm2.5": (["<|tool_call_start|>", "[f("], "{}=", ", ", [")]", "<|tool_call_end|>"]),
    "gemma4": (["<|tool_call>", "call:f{"], "{}:", ",", ["}", "<tool_call|>"]),
    "plain": ([], '{{"{}": ', ", ", ["}"]),
}
CALLING = [family for family in _CALLS if family != "plain"]


def script(family, **members):
    """A member is a list of tokens, in JSON's spelling. A token that is only a quote becomes the family's own."""
    opening, key, comma, closing = _CALLS[family]
    quote = {"qwen3.5": [], "gemma4": ['<|"|>']}.get(family, ['"'])
    items = list(opening)
    for number, (name, tokens) in enumerate(members.items()):
        if family == "qwen3.5":  # The grammar forces this markup, so it has to be in the vocabulary's own tokens.
            items += ["<", "parameter", "=", name, ">\n"]
        else:
            items.append((comma + key.format(name).lstrip("{")) if number else key.format(name))
        items += [item for token in tokens for item in (quote if token == '"' else [token])]
        items += ["\n", "</", "parameter", ">\n"] * (family == "qwen3.5")
    return items + closing


def wish(family, schema):
    if family == "plain":
        return {"json_schema": schema}
    function = {"name": "f", "parameters": schema}
    return {
        "tools": [{"type": "function", "function": function}],
        "parallel_tool_calls": False,
        "reasoning_effort": "none",
    }


def outcome(reply):
    """The document, and its fields by their keys."""
    assert reply.finish != "length"
    fields = {field["pointer"][1:]: field for field in reply.report.get("fields", ())}
    overruled = [note for note in reply.report["notes"] if "overruled" in note]
    assert bool(overruled) == any(field["overruled"] for field in fields.values())
    assert all((f"#/{key} of" in overruled[0]) == field["overruled"] for key, field in fields.items() if overruled)
    return json.loads(reply.calls[0][1] if reply.calls else reply.content), fields


def one_value(server, family, kind, prompt="Go.", **fields):
    document, found = outcome(server.ask(prompt, **wish(family, closed(a=kind)), **fields))
    return document["a"], found.get("a", {})
