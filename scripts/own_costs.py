"""Time lastword's own code, with no model: masking and sampling, many tools, long outputs and many sequences.

Usage: python scripts/own_costs.py MODEL.gguf. Only its vocabulary and template are read.
"""

import gc
import statistics
import sys
import time
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from lastword.core.request import JsonSchema, Message, Options, Request, Tool
from lastword.engines.llama.model import LoadedModel
from lastword.service import Service

TEXT = JsonSchema({"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]})
CHOICES = JsonSchema({"type": "array", "items": {"enum": ["north", "south", 1, 2]}, "minItems": 500})

facts = LoadedModel(Path(sys.argv[1]), weights=False).facts
service = Service(SimpleNamespace(facts=facts, context_size=1 << 20, gives_logits=True, close=None))
gc.freeze()  # As the server does.
random = np.random.default_rng(0)
rows = random.normal(0, 2, (64, len(facts.vocabulary))).astype(np.float32)
rows[:, [token for token, piece in enumerate(facts.vocabulary.pieces) if not piece.strip().isalpha()]] -= 30


def request(constraint=None, tools=(), **options):
    options = Options(reasoning_effort="none", seed=1, **options)
    return Request(messages=(Message("user", "Go."),), constraint=constraint, tools=tools, options=options)


def step_seconds(decoders, steps):
    seconds = []
    for step in range(steps):
        for decoder in decoders:
            logits = rows[step % len(rows)].copy()
            began = time.perf_counter()
            if pick := decoder.choose(logits):
                decoder.commit(pick)
            decoder.take_events()
            seconds.append(time.perf_counter() - began)
    return seconds


def tools(salt):
    def parameters(number):
        properties = {
            f"path_{salt}_{number}": {"type": "string", "description": "Where to look."},
            "limit": {"type": "integer", "minimum": 1, "maximum": 100},
            "order": {"enum": ["name", "size", "age"]},
            "tags": {"type": "array", "items": {"type": "string"}},
        }
        return {"type": "object", "properties": properties, "required": list(properties)[:1]}

    return tuple(Tool(f"tool_{salt}_{number}", "Finds files.", parameters(number)) for number in range(100))


def to_first_mask(wish):
    """The seconds to render and tokenize the prompt, and those for all the rest."""
    began = time.perf_counter()
    service.prompt(wish)
    prompted = time.perf_counter()
    service.prepare(wish)[0].mask()
    return prompted - began, time.perf_counter() - prompted - (prompted - began)


print(f"Mask, sample and parse one token of {len(facts.vocabulary):,} (median ms)")
for name, constraint in (("prose", None), ("a JSON string", TEXT), ("a choice", CHOICES)):
    for temperature in (0, 0.8):
        seconds = step_seconds(service.prepare(request(constraint, temperature=temperature)), 300)
        print(f"  {name}, temperature {temperature}: {statistics.median(seconds) * 1000:.2f}")

print("100 tools, up to the first mask (median ms)")
for name, salts in (("new", range(9)), ("repeated", [8] * 9)):
    prompt, rest = np.median([to_first_mask(request(tools=tools(salt))) for salt in salts], axis=0) * 1000
    print(f"  {name}: {prompt:.1f} for the prompt, {rest:.1f} for the grammar")

print("Growth (ms, then peak KiB)")
for sequences, steps in ((1, 400), (1, 4000), (10, 400)):
    spent = sum(step_seconds([service.prepare(request(TEXT))[0] for _ in range(sequences)], steps))
    tracemalloc.start()
    step_seconds([service.prepare(request(TEXT))[0] for _ in range(sequences)], steps)
    peak = tracemalloc.get_traced_memory()[1] - 2 * rows[0].nbytes
    tracemalloc.stop()
    print(f"  {sequences} x {steps} tokens: {spent * 1000:.0f}, {peak >> 10}")
