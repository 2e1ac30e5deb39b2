"""Record a reasoning model's free runs with their probes, and replay the rule for settling on them.

Usage: python scripts/settling.py record MODEL.gguf TASKS.jsonl.gz RUNS.jsonl [--skip N] [--count N]
       python scripts/settling.py replay RUNS.jsonl [--skip N]
"""

import argparse
import gzip
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import lastword
from lastword.decoding import rules
from lastword.decoding.rule import Search, Searching, Wish
from lastword.decoding.rules.settling import FIRST_PROBE, Settling, Streak
from lastword.decoding.sampler import Logits, Mask
from lastword.decoding.searches.probe import Probe, probe

LIMIT, SPACING = 1200, 28
BUDGETS = (100, 200)
SENTENCE = "\n\nI have enough to answer now."
INTENTS = ["AddToPlaylist", "BookRestaurant", "GetWeather", "PlayMusic", "RateBook", "SearchCreativeWork"]
INTENTS += ["SearchScreeningEvent"]
Json = dict[str, Any]
PROBES: dict[str, list[Json]] = defaultdict(list)
"""By the prompt."""


class Task(NamedTuple):
    kind: str
    prompt: str
    fields: Json
    truth: Any


def members(**properties: Any) -> Json:
    return {"schema": {"type": "object", "properties": properties, "required": list(properties)}}


def tasks(rows: dict[str, list[Json]], number: int) -> Iterator[Task]:
    """Two sums, two puzzles, and one each of an intent, a list, several fields and a call."""
    for row in rows["gsm8k"][3 * number : 3 * number + 2]:
        prompt = f'{row["text"]}\nAnswer in JSON, with the key "result".'
        yield Task("sum", prompt, members(result={"type": "integer"}), {"result": row["answer"]})
    for row in rows["bbh"][3 * number : 3 * number + 2]:
        prompt = f'{row["text"]}\nAnswer in JSON, with the letter of the option under "option".'
        yield Task("puzzle", prompt, members(option=letters(row)), {"option": row["answer"]})
    one, *more = rows["snips"][4 * number : 4 * number + 4]
    prompt = f"Which intent does this have? Answer in JSON.\n\n{one['text']}"
    yield Task("intent", prompt, members(intent={"enum": INTENTS}), {"intent": one["intent"]})
    prompt = "Give the intent of each line, in order, in JSON.\n\n" + "\n".join(row["text"] for row in more)
    listed = members(intents={"type": "array", "items": {"enum": INTENTS}})
    yield Task("list", prompt, listed, {"intents": [row["intent"] for row in more]})
    sum_, puzzle = rows["gsm8k"][3 * number + 2], rows["bbh"][3 * number + 2]
    prompt = f"Answer both in JSON.\n\nFor option: {puzzle['text']}\n\nFor result: {sum_['text']}"
    both = members(option=letters(puzzle), result={"type": "integer"})
    yield Task("fields", prompt, both, {"option": puzzle["answer"], "result": sum_["answer"]})
    row = [row for row in rows["bfcl"] if row["calls"]][number]
    tools = [{"type": "function", "function": function} for function in row["functions"]]
    yield Task("call", row["messages"][-1]["content"], {"tools": tools}, row["calls"])


def letters(row: Json) -> Json:
    return {"enum": re.findall(r"^\((\w)\)", row["text"], re.MULTILINE)}


class Recorder(Settling):
    """Probes at many sentence ends, and at each budget with and without a closing sentence. It never stops a run."""

    _closing_logprob = -math.inf
    _recorded_at = 0
    _next = 32
    _last = Probe()

    def narrow(self, logits: Logits, mask: Mask) -> Mask:
        budget, vocabulary = self._transcript.task.budget, self._transcript.plan.vocabulary
        if budget and self._transcript.parser.in_reasoning:
            marker = next(token for token in budget.closing if token in vocabulary.markers)
            self._closing_logprob = max(self._closing_logprob, float(logits[marker] - logits.max()))
        return mask

    def before_choice(self, wish: Wish) -> Search | None:
        size = self._transcript.reasoning_tokens
        if not self._transcript.parser.in_reasoning or self._transcript.in_character:
            return None
        self._due = self._next
        is_due = size >= self._due and self._is_a_good_place(wish)
        return Search(self._record(wish, is_due)) if is_due or size in BUDGETS else None

    def _record(self, wish: Wish, is_due: bool) -> Searching[None]:
        transcript, budget = self._transcript, self._transcript.task.budget
        assert budget
        size, vocabulary = transcript.reasoning_tokens, transcript.plan.vocabulary
        has_passed_a_budget = any(self._recorded_at < each <= size for each in BUDGETS)
        for sentence in ("", SENTENCE) if has_passed_a_budget else ("",):
            found: Probe = yield from probe(transcript, vocabulary.encode(sentence) + budget.closing, self._last.tokens)
            record = {"at": size, "answer": found.answer, "p": found.p, "cost": len(budget.closing) + len(found.tokens)}
            record |= {"is_sentence_end": is_due, "has_sentence": bool(sentence), "next": vocabulary.text(wish.token)}
            record |= {"closing": self._closing_logprob, "offset": sum(len(step.text) for step in transcript.steps)}
            record |= {"text": vocabulary.decode(found.tokens).decode(errors="replace")}
            PROBES[transcript.task.request.messages[-1].content].append(record)
            self._last = found
        if is_due:
            self._recorded_at, self._next, self._closing_logprob = size, size + max(SPACING, size // 12), -math.inf


def run(model: lastword.Model, task: Task) -> Json:
    fields = dict(task.fields)
    options = {"reasoning_end": "settled", "temperature": 0, "max_tokens": LIMIT, "on_conflict": "nearest"}
    try:
        answer = model.ask(task.prompt, fields.pop("schema", None), **fields, **options)
        final = [{call.name: call.arguments} for call in answer.calls] if task.kind == "call" else answer.value
    except lastword.LastwordError:
        return {}
    outcome = {"final": final, "tokens": answer.completion_tokens, "reasoning": answer.reasoning, "notes": answer.notes}
    return {"kind": task.kind, "prompt": task.prompt, "truth": task.truth, **outcome, "probes": PROBES[task.prompt]}


def record(model: Path, source: Path, runs: Path, skip: int, count: int) -> None:
    rows = defaultdict(list)
    for row in map(json.loads, gzip.decompress(source.read_bytes()).splitlines()):
        rows[row["set"]].append(row)
    chosen = [task for number in range(skip, skip + count) for task in tasks(rows, number)]
    rules.Settling = Recorder
    with lastword.Model(model, slots=8, context_size=10240) as opened, ThreadPoolExecutor(8) as pool:
        for recorded in filter(None, pool.map(lambda task: run(opened, task), chosen)):
            with runs.open("a") as file:
                print(json.dumps(recorded), file=file)


def leaves(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, (*path, key))
    else:
        yield path, value


def is_right(recorded: Json, found: Json | None) -> bool:
    """Of a probe, or else of the final answer."""
    final, is_call = recorded["final"], recorded["kind"] == "call"
    if found is None:
        answer = [
            (name, dict(leaves(value)))
            for part in (final if is_call else [{"": final}])
            for name, value in part.items()
        ]
    else:
        answer = [
            (name, {tuple(path): json.loads(text or '""') for path, text in own}) for name, own in found["answer"] or ()
        ]
    if not is_call:
        return answer == [("", dict(leaves(recorded["truth"])))]
    wanted = [pair for call in recorded["truth"] for pair in call.items()]
    return len(answer) == len(wanted) and all(
        any(name == made and fits(given, options) for made, given in answer) for name, options in wanted
    )


def fits(given: dict[tuple[Any, ...], Any], options: Json) -> bool:
    """Each argument has a list of right values, with an empty text if it may be left out. Texts are not judged."""

    def plain(values: Iterable[tuple[tuple[Any, ...], Any]]) -> dict[tuple[Any, ...], Any]:
        return {path: value for path, value in values if not isinstance(value, str)}

    return all(
        plain(pair for pair in given.items() if pair[0][0] == key) in [plain(leaves(each, (key,))) for each in right]
        for key, right in options.items()
    )


def settled(probes: list[Json]) -> tuple[Json | None, int]:
    """The probe at which the rule stops, and the tokens of all that it made."""
    due, streak, cost = FIRST_PROBE, Streak(), 0
    for each in probes:
        if each["at"] >= due:
            streak, cost = streak.after(Probe((0,) * each["cost"], each["answer"], each["p"])), cost + each["cost"]
            if streak.is_enough(each["at"]):
                return each, cost
            due = each["at"] + streak.gap(each["at"])
    return None, cost


def replay(runs: Path, skip: int) -> None:
    every = [json.loads(line) for line in runs.read_text().splitlines()[skip:]]
    bare = [[each for each in one["probes"] if each["is_sentence_end"] and not each["has_sentence"]] for one in every]
    ways = {"free": [(None, 0)] * len(every), "settled": list(map(settled, bare))}
    for budget in range(150, 701, 50):
        ways[f"budget {budget}"] = [(next((each for each in own if each["at"] >= budget), None), 0) for own in bare]
    total = sum(one["tokens"] for one in every)
    for name, stops in ways.items():
        pairs = [(one, stop) for one, (stop, _) in zip(every, stops, strict=True)]
        tokens = sum(stop["at"] + stop["cost"] if stop else one["tokens"] for one, stop in pairs)
        right, with_probes = sum(is_right(*pair) for pair in pairs), tokens + sum(cost for _, cost in stops)
        print(f"{name:11}{right} of {len(every)} right, {tokens / total:.0%}, with probes {with_probes / total:.0%}")
    for is_end, place in ((False, "in mid-sentence"), (True, "at a sentence's end")):
        twins = [
            (is_right(one, without), is_right(one, twin))
            for one in every
            for without, twin in pairwise(one["probes"])
            if twin["has_sentence"] and twin["is_sentence_end"] == is_end
        ]
        print(
            f"closed {place}: of {len(twins)}, right without and with a sentence:", *map(sum, zip(*twins, strict=True))
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    recording, replaying = commands.add_parser("record"), commands.add_parser("replay")
    for name in ("model", "source", "runs"):
        recording.add_argument(name, type=Path)
    recording.add_argument("--skip", type=int, default=4, help="groups of eight tasks to pass over")
    recording.add_argument("--count", type=int, default=9, help="groups to record")
    recording.set_defaults(command=record)
    replaying.add_argument("runs", type=Path)
    replaying.add_argument("--skip", type=int, default=0, help="runs to pass over")
    replaying.set_defaults(command=replay)
    given = vars(parser.parse_args())
    given.pop("command")(**given)
