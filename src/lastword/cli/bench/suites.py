"""The suites: seeded requests about an invented maintenance firm, each with its right answer."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from lastword.cli.bench.scoring import Job, Json

_TOWNS = ("Bergen", "Cork", "Dresden", "Fresno", "Geneva", "Hobart", "Leeds", "Porto", "Quebec", "Seville", "Turin")
_MACHINES = ("water pump", "air compressor", "conveyor belt", "freight lift", "steam boiler", "label printer")
_FAULTS = ("leaking oil", "overheating", "making a loud noise", "losing pressure", "failing to start")
_ROLES = ("night guard", "shift manager", "safety officer", "forklift driver", "site engineer")
_PARTS = ("drive belt", "ball bearing", "oil filter", "brass valve", "fuse box", "rubber hose", "steel hinge")
_PRIORITIES = ("low", "normal", "urgent")

# Far more than any answer needs, since some models reason even when asked not to.
_ANSWER_TOKENS = 512
_REASONING_TOKENS = 48
_FULL_REASONING_TOKENS = 1024
_PROSE_TOKENS = 64
_NUM_TURNS = 10


@dataclass(frozen=True)
class Suite:
    name: str
    jobs: Callable[[Random], list[Job]]  # One round's requests.
    num_clients: int = 1
    is_conversation: bool = False  # Each request extends the one before.


def _record(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _string(max_length: int) -> Json:
    return {"type": "string", "maxLength": max_length}


def _integer(maximum: int) -> Json:
    return {"type": "integer", "minimum": 0, "maximum": maximum}


def _choice(options: Sequence[str]) -> Json:
    return {"type": "string", "enum": list(options)}


def _say(role: str, content: str) -> Json:
    return {"role": role, "content": content}


def _request(messages: list[Json], *, thinking: bool = False, **fields: Any) -> Json:
    defaults = {"temperature": 0, "max_tokens": _ANSWER_TOKENS, "chat_template_kwargs": {"enable_thinking": thinking}}
    return {"messages": messages, **defaults, **fields}


def _schema_job(messages: list[Json], schema: Json, facts: Json, *, thinking: bool = False, **fields: Any) -> Job:
    response_format = {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": schema}}
    request = _request(messages, thinking=thinking, response_format=response_format, **fields)
    return Job(request, schema=schema, facts=facts, counts_reasoning=thinking)


def _ticket_id(random: Random) -> str:
    return f"T{random.randrange(1000, 10000)}"


_TICKET = _record(
    ticket_id=_string(10),
    reported_by=_string(30),
    machine=_string(30),
    town=_string(20),
    hours_down=_integer(99),
    priority=_choice(_PRIORITIES),
)


def _ticket(random: Random) -> Json:
    return {
        "ticket_id": _ticket_id(random),
        "reported_by": random.choice(_ROLES),
        "machine": random.choice(_MACHINES),
        "town": random.choice(_TOWNS),
        "hours_down": random.randint(2, 48),
        "priority": random.choice(_PRIORITIES),
    }


def _extraction(random: Random) -> Job:
    facts = _ticket(random)
    note = (
        "Ticket {ticket_id}, reported by the {reported_by}. The machine is the {machine} in the town of {town}. "
        "It is {fault} and has been down for {hours_down} hours. Priority: {priority}."
    ).format(fault=random.choice(_FAULTS), **facts)
    task = f"Turn the fault report into a JSON object with these fields: {', '.join(facts)}."
    return _schema_job([_say("system", task), _say("user", note)], _TICKET, facts)


_PARTS_LIST = _record(
    parts={
        "type": "array",
        "items": _record(part=_string(24), count=_integer(99), shelf=_string(6)),
        "minItems": 1,
        "maxItems": 5,
    }
)


def _nested_list(random: Random) -> Job:
    parts = [
        {"part": part, "count": random.randint(2, 40), "shelf": f"{random.choice('BDFK')}{random.randint(10, 99)}"}
        for part in random.sample(_PARTS, random.randint(3, 4))
    ]
    lines = ["- {part}: count {count}, shelf {shelf}".format(**part) for part in parts]
    note = "\n".join([f"Stock check at the {random.choice(_TOWNS)} depot:", *lines])
    task = 'List every part of the stock check as JSON: {"parts": [...]}, each with its part, count and shelf.'
    return _schema_job([_say("system", task), _say("user", note)], _PARTS_LIST, {"parts": parts})


# Each optional field's schema and the sentence that mentions it.
_DETAILS = {
    "ticket_id": (_string(10), "The ticket is {}."),
    "reported_by": (_string(30), "It was reported by the {}."),
    "machine": (_string(30), "The machine is the {}."),
    "town": (_string(20), "This is in the town of {}."),
    "hours_down": (_integer(99), "Work has been down for {} hours."),
    "priority": (_choice(_PRIORITIES), "The priority is {}."),
}
_PARTIAL_TICKET = {
    "type": "object",
    "properties": {key: {"anyOf": [schema, {"type": "null"}]} for key, (schema, _) in _DETAILS.items()},
    "additionalProperties": False,
}


def _partial_report(random: Random) -> tuple[list[Json], Json]:
    """The messages and the facts of a report that mentions a few of a ticket's fields, in any order."""
    ticket = _ticket(random)
    facts = {key: ticket[key] for key in random.sample(list(_DETAILS), random.randint(2, 4))}
    note = " ".join(_DETAILS[key][1].format(value) for key, value in facts.items())
    task = (
        f"Turn the fault report into a JSON object. Its fields are all optional: {', '.join(_DETAILS)}. "
        "Give only those that the report mentions. Write hours_down as a number."
    )
    return [_say("system", task), _say("user", note)], facts


def _optional_keys(random: Random) -> Job:
    messages, facts = _partial_report(random)
    return _schema_job(messages, _PARTIAL_TICKET, facts)


def _json_mode(random: Random) -> Job:
    messages, facts = _partial_report(random)
    return Job(_request(messages, response_format={"type": "json_object"}), schema={"type": "object"}, facts=facts)


_ORDER = _record(parts_to_order={"type": "array", "items": _string(24), "maxItems": 5})


def _visit(random: Random, num_parts: int) -> Job:
    """The task and the schema are the same whether or not there is anything to list."""
    parts = random.sample(_PARTS, num_parts)
    findings = [f'Order the part "{part}".' for part in parts] or ["All is well, and nothing must be ordered."]
    note = " ".join([f"The {random.choice(_ROLES)} in {random.choice(_TOWNS)} made a round of the site.", *findings])
    task = (
        "Answer with a JSON object whose one field, parts_to_order, lists the names of the parts that must be "
        "ordered, as the note gives them. The list is empty if there are none."
    )
    return _schema_job([_say("system", task), _say("user", note)], _ORDER, {"parts_to_order": parts})


# Each tool's description, its parameters and the wording of a request for it.
_TOOLS = {
    "order_part": (
        "Order spare parts.",
        _record(part=_string(24), count=_integer(99)),
        "Order the part {part}, count {count}.",
    ),
    "send_engineer": (
        "Send an engineer to a machine.",
        _record(machine=_string(30), town=_string(20)),
        "Send an engineer to the {machine} in {town}.",
    ),
    "set_priority": (
        "Change a ticket's priority.",
        _record(ticket_id=_string(10), priority=_choice(_PRIORITIES)),
        "Set the priority of ticket {ticket_id} to {priority}.",
    ),
}


def _tool_call(random: Random) -> Job:
    values = {
        "part": random.choice(_PARTS),
        "count": random.randint(2, 40),
        "machine": random.choice(_MACHINES),
        "town": random.choice(_TOWNS),
        "ticket_id": _ticket_id(random),
        "priority": random.choice(_PRIORITIES),
    }
    wanted = random.choice(list(_TOOLS))
    _, schema, wording = _TOOLS[wanted]
    offers = [
        {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}
        for name, (description, parameters, _) in _TOOLS.items()
    ]
    messages = [_say("system", "You run a repair desk. Answer with one call."), _say("user", wording.format(**values))]
    return Job(
        _request(messages, tools=offers, tool_choice="required", parallel_tool_calls=False),
        tools={name: parameters for name, (_, parameters, _) in _TOOLS.items()},
        facts={"name": wanted, "arguments": {key: values[key] for key in schema["properties"]}},
    )


_BALANCE = _record(part=_string(24), town=_string(20), units_left=_integer(999))


def _reasoning(random: Random, in_full: bool = False) -> Job:
    part, town = random.choice(_PARTS), random.choice(_TOWNS)
    held, delivered, used = random.randint(30, 90), random.randint(5, 40), random.randint(2, 29)
    task = "Work out the stock, then answer as JSON with the fields part, town and units_left."
    question = (
        f"The depot in {town} held {held} units of the part {part}. "
        f"Then {delivered} more came in and {used} were used. How many units are left?"
    )
    facts = {"part": part, "town": town, "units_left": held + delivered - used}
    # After a system message, some trained models answer without thinking.
    messages = [_say("user", f"{question}\n{task}")] if in_full else [_say("system", task), _say("user", question)]
    budget = _FULL_REASONING_TOKENS if in_full else _REASONING_TOKENS
    limit = _ANSWER_TOKENS + budget - _REASONING_TOKENS
    return _schema_job(messages, _BALANCE, facts, thinking=True, max_tokens=limit, reasoning_budget_tokens=budget)


def _settling(random: Random) -> Job:
    """Only the answer counts, so that less thinking is a gain. A server that cannot settle thinks to the end."""
    job = _reasoning(random, in_full=True)
    return replace(job, request=job.request | {"reasoning_end": "settled"}, counts_reasoning=False)


_DISPATCH = _record(ticket_id=_string(10), town=_string(20))


def _agent_loop(random: Random) -> list[Job]:
    """The history holds the right answers rather than the server's own, so that every server gets the same turns."""
    depots = [
        f"The {town} depot has {random.randint(2, 9)} vans and keeps a spare {random.choice(_PARTS)}."
        for town in random.sample(_TOWNS, len(_TOWNS))
    ]
    advice = [
        f"If the {machine} is {fault}, check the {random.choice(_PARTS)} first."
        for machine in _MACHINES
        for fault in random.sample(_FAULTS, 4)
    ]
    task = "For each new ticket, answer as JSON with its ticket_id and town."
    history = [_say("system", "\n".join([f"You dispatch shift {random.randrange(10_000)}.", *depots, *advice, task]))]
    jobs = []
    for _ in range(_NUM_TURNS):
        facts = {"ticket_id": _ticket_id(random), "town": random.choice(_TOWNS)}
        trouble = f"the {random.choice(_MACHINES)} in {facts['town']} is {random.choice(_FAULTS)}"
        history.append(_say("user", f"Ticket {facts['ticket_id']}: {trouble}."))
        jobs.append(_schema_job(list(history), _DISPATCH, facts))
        history.append(_say("assistant", json.dumps(facts)))
    return jobs


def _prose(random: Random) -> Job:
    topic = f"a day in the life of the {random.choice(_ROLES)} at a factory in {random.choice(_TOWNS)}"
    messages = [_say("user", f"Describe at length {topic}.")]
    request = _request(messages, max_tokens=_PROSE_TOKENS, temperature=0.8, seed=random.randrange(2**31))
    return Job(request, counts_reasoning=True)


def _several(count: int, make: Callable[[Random], Job]) -> Callable[[Random], list[Job]]:
    return lambda random: [make(random) for _ in range(count)]


SUITES = {
    suite.name: suite
    for suite in (
        Suite("extraction", _several(4, _extraction)),
        Suite("extraction-4-clients", _several(8, _extraction), num_clients=4),
        Suite("extraction-16-clients", _several(16, _extraction), num_clients=16),
        Suite("nested-list", _several(3, _nested_list)),
        Suite("optional-keys", _several(6, _optional_keys)),
        Suite("json-mode", _several(6, _json_mode)),
        Suite("empty-list", _several(4, lambda random: _visit(random, 0))),
        Suite("non-empty-list", _several(4, lambda random: _visit(random, random.randint(1, 3)))),
        Suite("tool-call", _several(4, _tool_call)),
        Suite("reasoning", _several(4, _reasoning)),
        # For a model that was trained to reason: it ends its thoughts by itself, and should get the sum right.
        Suite("trained-reasoning", _several(2, lambda random: _reasoning(random, in_full=True))),
        Suite("settling", _several(2, _settling)),
        Suite("agent-loop", _agent_loop, is_conversation=True),
        Suite("prose", _several(3, _prose)),
    )
}
