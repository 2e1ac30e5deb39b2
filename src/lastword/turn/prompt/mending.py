"""Agents interrupt, trim and compact their histories. These steps give one an order that templates expect."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lastword.base.priority import give_way
from lastword.core.request import Call, Message

NO_RESULT = "(This call has no result.)"
_NO_START = Message("user", "(The start of the conversation is not shown.)")
_NO_QUESTION = Message("user", "Go ahead.")
_NO_REPLY = Message("assistant", "Noted.")


def as_user_text(result: str) -> str:
    return f"<tool_response>\n{result}\n</tool_response>"


def identified(messages: Sequence[Message]) -> list[Message]:
    """Each call with an id of its own, and each result with the id and the name of the call that it answers."""
    taken = {message.call_id for message in messages} | {call.id for message in messages for call in message.calls}
    fresh = (id for number in range(1, 1 << 62) if (id := f"call{number:05}") not in taken)
    latest: dict[str, list[Call]] = {}
    """By the client's id: the calls of the last message that used it."""
    waiting: dict[str, Call] = {}
    """By our id: the unanswered calls of the last message that made any."""
    result = []
    for message in messages:
        give_way()
        if message.calls:
            calls: list[Call] = []
            own: dict[str, list[Call]] = {}
            for call in message.calls:
                is_unique = call.id and call.id not in latest and call.id not in own
                calls.append(call if is_unique else replace(call, id=next(fresh)))
                own.setdefault(call.id, []).append(calls[-1])
            latest |= own
            waiting = {call.id: call for call in calls}
            message = replace(message, calls=tuple(calls))
        elif message.role == "tool":
            meant = latest.get(message.call_id, latest.get("", [])) if message.call_id else list(waiting.values())
            unanswered = [call for call in meant if call.id in waiting]
            named = [call for call in unanswered if call.name == message.name]
            if candidates := named or unanswered or latest.get(message.call_id or "\0", []):
                call = candidates[0]
                waiting.pop(call.id, None)
                message = replace(message, call_id=call.id, name=message.name or call.name)
        result.append(message)
    return result


def paired(messages: Sequence[Message]) -> list[Message]:
    """The user opens, no turn is empty, and each call is followed by one result. It takes `identified` messages."""
    results: dict[str, Message | None] = {}
    turns = []
    for message in messages:
        results |= dict.fromkeys(call.id for call in message.calls)
        if message.role == "tool" and message.call_id in results and not results[message.call_id]:
            results[message.call_id] = message
        elif message.role == "tool" or message.calls or message.content.strip():
            turns.append(message)
    mended: list[Message] = []
    has_begun = False
    for message in turns:
        if not has_begun and message.role in ("assistant", "tool"):
            mended.append(_NO_START)
        has_begun = has_begun or message.role != "system"
        mended.append(Message("user", as_user_text(message.content)) if message.role == "tool" else message)
        mended += [
            results[call.id] or Message("tool", NO_RESULT, call_id=call.id, name=call.name) for call in message.calls
        ]
    if not has_begun or mended[-1].role == "assistant":
        mended.append(_NO_QUESTION)
    return mended


def alternating(messages: Sequence[Message]) -> list[Message]:
    """The user and the assistant take turns, and the assistant has the word after results. It takes `paired` ones."""
    mended: list[Message] = []
    for message in messages:
        last = mended[-1] if mended else None
        if last and message.role == "system" and last.role != "system":
            message = replace(message, role="user")
        if last and last.role == "tool" and message.role == "user":
            mended.append(_NO_REPLY)
        elif last and last.role == message.role != "tool":
            content = "\n\n".join(filter(None, [last.content, message.content]))
            reasoning = "\n\n".join(filter(None, [last.reasoning, message.reasoning]))
            message = replace(message, content=content, reasoning=reasoning)
            mended.pop()
        mended.append(message)
    return mended
