"""Turns without a model: a byte vocabulary, a real matcher and the real parser."""

import json
from dataclasses import dataclass

import numpy as np

from lastword.base.symbols import mark
from lastword.constraints.plan import Plan
from lastword.constraints.planner import Planner
from lastword.core.events import Content, Reasoning, joined_calls
from lastword.core.request import Message, Options, Request
from lastword.core.vocabulary import TAG, Vocabulary
from lastword.decoding.decoder import Decoder
from lastword.decoding.task import Task
from lastword.turn.formats import known_formats
from lastword.turn.parser import Parser
from lastword.turn.prompt.prompts import Prompt, Prompter
from lastword.turn.prompt.template import CHATML
from lastword.turn.standalone import stand_in_vocabulary

QUESTION = (Message("user", "Go."),)


def from_template(source):
    return Prompter(source, stand_in_vocabulary(source))


def from_description(name, tags_are_tokens=False):
    """A built-in description; one that has only calls gets think blocks as well."""
    format = known_formats()[name]
    if not format.has_frame:
        format = format.model_copy(update={"reasoning": known_formats()["think"].reasoning})
    markup = "\n".join([CHATML, *format.markup(), *format.ends])
    vocabulary = stand_in_vocabulary(markup)
    if tags_are_tokens:
        tags = [tag for tag in TAG.findall(markup) if "$" not in tag and "DSML" not in tag]
        vocabulary = Vocabulary.of_bytes([*vocabulary.marker_ids, *tags, "｜DSML｜"], "<|end_of_sequence|>")
    return Prompter(CHATML, vocabulary, format)


@dataclass
class Turn:
    prompter: Prompter
    prompt: Prompt
    plan: Plan

    @staticmethod
    def of(prompter, options=None, **fields):
        request, options = Request(messages=QUESTION, **fields), Options(**(options or {}))
        prompt = prompter.prompt(request, options)
        return Turn(prompter, prompt, Planner(prompter).plan(request, options, prompt))

    def decoder(self, limit):
        """For a stream. It is given its tokens, as by an engine that samples for itself."""
        request, ends = Request(messages=QUESTION, stream=True), self.prompter.end_tokens
        unused = {"stops": (), "bias": {}, "budget": None, "gives_logits": False, "greedy_json": False, "notes": ()}
        return Decoder(Task(request, Options(), self.plan, [0], [], limit, limit + 1, ends, **unused))

    def tokens(self, text):
        vocabulary = self.prompter.vocabulary
        return vocabulary.encode(vocabulary.marked(text))

    def accepts(self, text):
        matcher, tokens = self.plan.matcher.deep_copy(), self.tokens(text)
        return matcher.try_consume_tokens(tokens) == len(tokens) and matcher.is_accepting()

    def pieces(self, chunks):
        parser = Parser(self.plan.graph, self.prompter.vocabulary.spelled)
        return [piece for chunk in chunks for piece in parser.feed(chunk)] + parser.finish()

    def read(self, text):
        """The reasoning, the content and the calls."""
        return summary(self.pieces([self.prompter.vocabulary.marked(text)]))

    def walk(self, random, most=3000):
        """A random turn, as one marked text for each character or marker; None if it does not end in time."""
        vocabulary, matcher, tokens = self.prompter.vocabulary, self.plan.matcher.deep_copy(), []
        # Markup is spelled out byte by byte, so it would never come up by chance.
        phrases = [self.tokens(text) for text in self.prompter.format.markup() if text]
        phrases += [self.tokens(part) for text in self.prompter.format.markup() for part in text.split("$value")[1:]]
        phrases += [self.tokens(text) for text in (*"\"'}]),0\n\\<", "é", "😀")]
        while len(tokens) < most:
            # A turn of calls can end only between two of them, so a long one takes its chance.
            if matcher.is_stopped() or (matcher.is_accepting() and random.random() < 0.04 + len(tokens) / 500):
                assert not matcher.is_error(), matcher.get_error()
                return [unit for unit in _units(tokens, vocabulary) if unit]
            phrase = random.choice(phrases)
            step = phrase[: matcher.validate_tokens(phrase)] if random.random() < 0.8 else []
            if not step:
                allowed = np.flatnonzero(np.frombuffer(matcher.compute_logit_bias(), np.uint8)).tolist()
                assert allowed, f"a dead end after {vocabulary.decode(tokens)}"
                choices = [token for token in allowed if token not in self.prompter.end_tokens]
                step = [random.choice(choices)] if choices else []
            matcher.consume_tokens(step)
            tokens += step
        return None


def _units(tokens, vocabulary):
    pending = b""
    for token in tokens:
        if token in vocabulary.markers:
            yield mark(token)
        else:
            pending += vocabulary.pieces[token]
            if text := pending.decode(errors="ignore"):
                yield text
                pending = b""


def summary(pieces):
    reasoning, content = ("".join(p.text for p in pieces if isinstance(p, kind)) for kind in (Reasoning, Content))
    return reasoning, content, [(call.name, json.loads(call.arguments)) for call in joined_calls(pieces)]
