"""One choice of one request, from its prompt to its last event.

An engine shows the model `tokens`, passes the logits that follow to `advance`, and repeats until `done`. One call may
add many tokens, or take some back. An engine that samples for itself passes each token to `commit`.

A step has two halves, `choose` and `commit`, so that an engine can launch the next pass between them. Work that may
take long is not done in either: it is left as a chore, for `do_chores` on a thread where it holds nobody up.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from lastword.core.cells import common_prefix
from lastword.core.errors import ConstraintError, RequestError
from lastword.core.events import CallStarted, Candidate, Event, Finished, FinishReason, Meter, Origin
from lastword.decoding import logprobs
from lastword.decoding.distribution import Odds, odds_of
from lastword.decoding.endings import Endings
from lastword.decoding.lookahead import Lookahead
from lastword.decoding.retries import Retries
from lastword.decoding.rows import Row
from lastword.decoding.rules import loops
from lastword.decoding.rules.budget import reopens_reasoning
from lastword.decoding.rules.closing import Closer
from lastword.decoding.rules.early_calls import EarlyCalls
from lastword.decoding.rules.guards import Guards, Violation
from lastword.decoding.rules.layout import RepeatedLayout
from lastword.decoding.rules.quotes import Quoting
from lastword.decoding.rules.steering import Steering
from lastword.decoding.sampler import Logits, Mask, Sampler
from lastword.decoding.searches.evidence.fields import Survey
from lastword.decoding.searches.evidence.probability import Choice
from lastword.decoding.task import Task
from lastword.decoding.transcript import Step, Transcript
from lastword.decoding.turn_view import Progress
from lastword.schema.outline import pointer_to

_CLEAR_PREFERENCE = 2.3
"""In logits: ten times as likely."""
_MOST_NAMED = 5


class Pick(NamedTuple):
    """A token, and what is known of it. The last three fields are as in `Step`."""

    token: int
    logprob: float = 0.0
    likeliest: tuple[Candidate, ...] = ()
    regret: float = 0.0
    overruled: str = ""
    odds: Odds | None = None


class Changes:
    """Tells one reader of a decoder's tokens how many of those that it has read still stand."""

    def __init__(self, tokens: list[int]) -> None:
        self._tokens = tokens
        self.unchanged = len(tokens)

    def take(self) -> int:
        """How many tokens have stayed as they were since the last call."""
        unchanged, self.unchanged = self.unchanged, len(self._tokens)
        return unchanged


class Decoder:
    def __init__(self, task: Task, choice: int = 0) -> None:
        self.task = task
        self.choice = choice
        self.vocabulary = task.plan.vocabulary
        self.streams = task.request.stream
        self.meter = Meter()
        self.done = False
        given = len(self.vocabulary.decode(task.continued).decode())
        raw = task.options.reasoning_format == "none"
        self.transcript = Transcript(task.plan, task.prompt, task.stops, raw, given)
        self.tokens = self.transcript.tokens
        self.turn_start = len(task.prompt)
        for token in task.continued:
            self.transcript.append(token, "forced")
        self.prompt_size = len(self.tokens)
        self._sampler = Sampler(task.options, task.bias, choice, task.chains)
        self._readers: list[Changes] = []
        self._sampled = self.watch()
        self._chore: Callable[[], None] | None = None
        self._mask: Mask | None = None
        self._guards = Guards(self.transcript)
        self._endings = Endings(self.transcript)
        self._steering = Steering(self.transcript, self._endings)
        self._retries = Retries(self.transcript)
        self._layout = RepeatedLayout(self.transcript)
        self._quoting = Quoting(self.transcript) if task.plan.has_quotes else None
        self._survey: Survey | None = None
        """The turn is over, and `tokens` are those of a fork that its evidence needs the logits of."""
        self._closer = self._early_calls = None
        if task.options.on_length == "close" and (task.plan.binding or task.plan.tools):
            self._closer = Closer(self.transcript, self._endings, len(task.continued) + task.limit)
        if task.budget and task.budget.call_triggers:
            self._early_calls = EarlyCalls(self.transcript, task.budget.call_triggers, task.budget.closing)
        self._notes = list(task.notes)
        self._reasoning_cut = self._answer_closed = False
        self._next_loop_check = loops.WORDS_SPAN
        self._last_events: list[Event] = []
        if violation := self._guards.violation():
            raise RequestError(f"messages: the last message breaks {violation.message}")
        if task.continued and self._quoting and self._quoting.has_strayed():
            raise RequestError(f"messages: the last message breaks {self._quoting.complaint()}")
        self._run_on()
        self.do_chores()

    @property
    def generated(self) -> int:
        return len(self.tokens) - self.prompt_size

    @property
    def tokens_left(self) -> int:
        return 0 if self._survey else self.task.limit - self.generated

    @property
    def in_data(self) -> bool:
        """Whether the model is writing a constrained answer or a call's arguments."""
        return self.transcript.in_data

    @property
    def uses_leaders(self) -> bool:
        """Whether `rows.rank` saves it work."""
        return self._sampler.uses_leaders and (self._mask is None or self._mask.is_wide)

    def is_data(self, index: int) -> bool:
        """The same, for one of the turn's tokens."""
        return self.transcript.steps[index - self.turn_start].in_data

    @property
    def may_go_back(self) -> bool:
        """Whether its latest tokens are still on trial."""
        has_forks = self.task.options.confidence and self.in_data
        return has_forks or self._guards.settled < len(self.transcript) or self._retries.start is not None

    def schemas(self) -> list[Any]:
        return [document.schema.document for document in self.task.plan.documents()]

    def watch(self) -> Changes:
        self._readers.append(changes := Changes(self.tokens))
        return changes

    def progress(self) -> Progress:
        return Progress(self.transcript)

    def lookahead(self) -> Lookahead:
        return Lookahead(self.transcript.matcher, self.task.ends)

    @property
    def has_chores(self) -> bool:
        """If so, nothing else may be asked of it until they are done."""
        return self._chore is not None

    @contextmanager
    def unhurried(self) -> Iterator[None]:
        """Meanwhile it works more slowly, but leaves the interpreter to other threads."""
        self.transcript.shares_the_interpreter = True
        try:
            yield
        finally:
            self.transcript.shares_the_interpreter = False

    def do_chores(self) -> None:
        while chore := self._chore:
            self._chore = None
            chore()

    def take_events(self) -> list[Event]:
        """The events that are settled and were not taken yet."""
        if self.done:
            events, self._last_events = self._last_events, []
            return events
        if self._survey:
            return []
        settled = self._guards.settled
        if self._retries.start is not None:
            settled = min(settled, self._retries.start)
        if self._early_calls:
            settled = min(settled, self._early_calls.settled())
        return list(self.transcript.release(min(settled, self._closer.safe(settled)) if self._closer else settled))

    def advance(self, row: Row, drafted: int | None = None) -> None:
        """One whole step. `drafted` is the token that a draft had for this place."""
        if choice := self.choose(row):
            self.commit(choice, "drafted" if choice.token == drafted else "sampled")

    def prepare(self) -> None:
        """Do now what the next `choose` needs and the logits do not bear on."""
        if self._mask is None and not self._survey:
            self._mask = self.mask()
            if not self._mask.is_wide:
                self._mask.ids()

    def choose(self, row: Row) -> Pick | None:
        """The next token; or None, if it has gone on in another way. The logits are changed in place."""
        if self._survey:
            self._chore = partial(self._go_on_surveying, row.logits.copy())
            return None
        own = row.logits.copy() if self.task.request.logprobs is not None or self._keeps_odds else None
        self._sampler.adjust(row.logits, self.tokens, self._sampled.take())
        plan, in_reasoning = self.task.plan, self.transcript.parser.in_reasoning
        # Plain chat has nothing to steer, and is spared the search for the model's favourite.
        wish = row.best() if in_reasoning or plan.binding or plan.tools else None
        if wish is not None and in_reasoning and self.end_hasty_reasoning(wish):
            return None
        self.prepare()
        assert self._mask is not None
        if wish is not None and not in_reasoning and self._steering.needs_time(wish, self._mask):
            self._chore = partial(self._choose_at_leisure, row.copy(), wish, own)
            return None
        return self._choose(row, wish, own)

    @property
    def _keeps_odds(self) -> bool:
        plan, parser = self.task.plan, self.transcript.parser
        return self.task.options.confidence and bool(plan.answer or plan.tools) and not parser.in_reasoning

    def _choose_at_leisure(self, row: Row, wish: int, own: Logits | None) -> None:
        if choice := self._choose(row, wish, own):
            self.commit(choice)

    def _choose(self, row: Row, wish: int | None, own: Logits | None) -> Pick | None:
        """`own` are the logits before any bias or penalty, if they are to be reported."""
        allowed, self._mask = self._mask, None
        while allowed and (mask := self._quotable(row.logits, allowed)):
            choices = mask
            if wish is not None and not self.transcript.parser.in_reasoning:
                choices = self._steering.narrow(wish, row.logits, mask)
            token = self._sampler.sample(row.logits, choices, row.leaders)
            if not self.vetoes(token):
                regret = 0.0 if wish in (None, token) else float(row.logits[wish] - row.logits[token])
                overruled = ""
                if wish is not None and regret > _CLEAR_PREFERENCE:
                    overruled = self._overruled(wish, misquotes=wish in allowed and wish not in mask)
                odds = self._odds(own, mask, token) if own is not None and self._keeps_odds else None
                return Pick(token, *self._logprobs(token, own, row, choices), regret, overruled, odds)
            allowed.remove(token)
        self.back_up()
        return None

    def _quotable(self, logits: Logits, mask: Mask) -> Mask:
        return self._quoting.narrow(logits, mask, bool(self.banned())) if self._quoting else mask

    def _odds(self, logits: Logits, mask: Mask, token: int) -> Odds:
        if self._retries.banned():  # The constraint allows those tokens. They have only been tried already.
            mask = Mask(self.transcript.matcher.compute_bitmask())
        return odds_of(logits, mask, token)

    def is_routine(self, choice: Pick) -> bool:
        """Whether `commit` will most likely add this token and no more, so that a pass need not wait for it."""
        if choice.token in self.vocabulary.markers or self.tokens_left <= 1:
            return False
        transcript = self.transcript
        if not transcript.in_data:
            return transcript.parser.in_prose
        scanner = transcript.scanner
        return bool(scanner and scanner.in_string) and b'"' not in self.vocabulary.pieces[choice.token]

    def commit(self, choice: Pick, origin: Origin = "sampled") -> None:
        if choice.token not in self.task.ends:
            self._layout.learn(choice.token)
            self._append(choice.token, origin, choice.logprob, choice.likeliest)
            step = self.transcript.steps[-1]
            step.regret, step.overruled, step.odds = choice.regret, choice.overruled, choice.odds
            self._run_on()
        elif self.end_hasty_reasoning(choice.token):
            pass
        elif self.transcript.matcher.is_accepting():
            self._end(Choice(choice.token, choice.odds))
        else:
            raise ConstraintError("the turn ended before its grammar was complete")

    def _overruled(self, wish: int, misquotes: bool) -> str:
        """The value that is being written, if the grammar refuses `wish` there for more than its layout."""
        transcript, vocabulary = self.transcript, self.vocabulary
        scanner = transcript.scanner
        if not (scanner and scanner.open) or wish in vocabulary.markers or vocabulary.pieces[wish].isspace():
            return ""
        is_refused = misquotes or not transcript.allows([wish])
        return f"{pointer_to(*scanner.path)} of {scanner.document.field}" if is_refused else ""

    def vetoes(self, token: int) -> bool:
        """Whether a token that the grammar allows would pad, evade a ban, or go back to reasoning that was cut."""
        vocabulary = self.vocabulary
        if self.transcript.refuses_blanks and vocabulary.pieces[token].isspace():
            return True
        if self._guards.evades_a_ban(token):
            return True
        return self._reasoning_cut and reopens_reasoning(self.transcript, vocabulary.marked_text(token))

    def back_up(self) -> None:
        """For when no token is left to choose."""
        if self._retries.banned():
            self._rewound(self._retries.skip())
            self._run_on()
        else:
            self._rewind(self._guards.retreat_further(self._quoting.complaint() if self._quoting else ""))

    def end_hasty_reasoning(self, wish: int) -> bool:
        """A model that wants to end its turn has finished thinking. True if reasoning was closed."""
        transcript, budget = self.transcript, self.task.budget
        if not budget or wish not in budget.hasty or not transcript.parser.in_reasoning:
            return False
        if self._early_calls and (call := self._early_calls.take()):
            self._rewind(call[0])
            ending = call[1]
        else:
            ending = [] if wish in self.mask() else budget.ending(transcript, self.generated, with_message=False)
        if closed := self._force(ending):
            self._run_on()
        return closed

    def mask(self) -> Mask:
        matcher = self.transcript.matcher
        mask = Mask(matcher.compute_bitmask())
        if matcher.is_error() and not self._guards.bans:
            raise ConstraintError(f"the grammar could not be followed: {matcher.get_error().splitlines()[0]}")
        for token in self.banned():
            mask.remove(token)
        if self.transcript.refuses_blanks:
            for token in self.vocabulary.blanks:
                mask.remove(token)
        return mask

    def banned(self) -> set[int]:
        """What has been tried as the next token, and was no good."""
        return self._guards.bans.get(len(self.transcript), {}).keys() | self._retries.banned()

    def _run_on(self) -> None:
        """Do all that needs no logits."""
        transcript = self.transcript
        while not self.done:
            if violation := self._guards.violation():
                return self._rewind(self._guards.retreat(violation))
            if self._quoting and self._quoting.has_strayed():
                return self._rewind(self._guards.retreat_further(self._quoting.complaint()))
            if (kept := self._retries.review()) is not None:
                self._rewound(kept)
                continue
            self._guards.settle()
            if transcript.parser.stopped_by is not None or transcript.matcher.is_stopped():
                return self._end()
            looping = self._is_looping()
            if self.generated >= self.task.limit or (looping and transcript.in_data):
                if not self._closer:
                    return self._cut(looping and transcript.in_data)
                self._chore = partial(self._cut, looping and transcript.in_data)
                return None
            if not self._force(self._end_of_reasoning(looping) or self._forced()):
                break
        return None

    def _forced(self) -> list[int]:
        if not self.task.jumps:
            return []
        return self.transcript.matcher.compute_ff_tokens() or self._layout.next_token()

    def _force(self, tokens: list[int]) -> bool:
        tokens = [token for token in tokens if token not in self.task.ends][: self.task.limit - self.generated]
        for token in tokens:
            self._append(token, "forced")
        return bool(tokens)

    def _append(self, token: int, origin: Origin, logprob: float = 0.0, likeliest: tuple[Candidate, ...] = ()) -> None:
        self._mask = None
        self.transcript.append(token, origin)
        if self.task.request.trace or self.task.request.logprobs is not None:
            self.transcript.report(logprob, likeliest, self.task.request.odds_after_sampling)
        if self._early_calls:
            self._early_calls.follow()

    def _rewind(self, size: int) -> None:
        self.transcript.rewind(size)
        self._retries.rewound()
        self._rewound(size)

    def _rewound(self, size: int) -> None:
        """All steps after the first `size` have changed."""
        self._mask = None
        for reader in self._readers:
            reader.unchanged = min(reader.unchanged, self.turn_start + size)
        self._guards.settled = min(self._guards.settled, size)
        for helper in (self._endings, self._steering, self._layout, self._closer, self._early_calls):
            if helper:
                helper.rewound(size)

    def _end_of_reasoning(self, looping: bool) -> list[int]:
        transcript, budget = self.transcript, self.task.budget
        if not budget or not transcript.parser.in_reasoning:
            return []
        if not (looping or self._reasoning_cut or budget.is_spent(transcript, self.generated)):
            return []
        if looping:
            self._notes.append("the reasoning was closed because it repeated itself")
        self._reasoning_cut = True
        return budget.ending(transcript, self.generated, with_message=not looping)

    def _is_looping(self) -> bool:
        if self.generated < self._next_loop_check:
            return False
        self._next_loop_check = self.generated + loops.CHECK_EVERY
        recent = self.tokens[-min(self.generated, loops.DATA_SPAN) :]
        return loops.is_looping(recent, self.vocabulary, self._loop_setting())

    def _loop_setting(self) -> loops.Setting:
        transcript = self.transcript
        if not (scanner := transcript.scanner) or not transcript.in_data:
            return "text"
        first = transcript.steps[-loops.WORDS_SPAN]
        around = [value for value in scanner.open if first.scanner is scanner and value.start <= first.offset]
        if not around or around[-1].closer == "]":
            return "items"
        # A string that may not end yet repeats itself because its schema says so.
        is_owed = around[-1].closer == '"' and not transcript.allows(self.vocabulary.encode('"'))
        return "text" if is_owed else "one value"

    def _end(self, end: Choice | None = None) -> None:
        transcript = self.transcript
        if transcript.matcher.is_error():
            raise ConstraintError(
                f"the grammar could not be followed: {transcript.matcher.get_error().splitlines()[0]}"
            )
        last = transcript.finish(cut=False)
        pieces = [piece for step in (*transcript.steps, last) for piece in step.pieces]
        if fault := self.task.plan.fault(pieces):
            if not self.generated:
                raise RequestError(f"messages: the last message breaks {fault}")
            return self._rewind(self._guards.retreat(Violation(fault, transcript.scanner, 0)))
        called = any(isinstance(piece, CallStarted) for piece in pieces)
        return self._finish("tool_calls" if called else "stop", last, end, len(transcript))

    def _cut(self, looping: bool) -> None:
        size = len(self.transcript)
        if self._closer:
            size, ending = self._closer.close()
            self._rewind(size)
            self._force(ending)
            self._answer_closed = self.task.plan.binding or any(step.scanner for step in self.transcript.steps)
        if looping:
            self._notes.append(f"the answer was {'closed' if self._closer else 'cut'} because it repeated itself")
        self._finish("length", self.transcript.finish(cut=not self._closer), None, size)

    def _finish(self, reason: FinishReason, last: Step, end: Choice | None, own_steps: int) -> None:
        """The steps after `own_steps` were written in order to close the answer."""
        transcript = self.transcript
        if places := list(dict.fromkeys(step.overruled for step in transcript.steps if step.overruled)):
            more = f", and {len(places) - _MOST_NAMED} more" if len(places) > _MOST_NAMED else ""
            self._notes.append(f"the constraint overruled the model at {', '.join(places[:_MOST_NAMED])}{more}")
        finished = Finished(
            reason=reason,
            prompt_tokens=self.prompt_size,
            completion_tokens=self.generated + (end is not None),
            reasoning_tokens=transcript.thoughts,
            forced_tokens=sum(step.origin == "forced" for step in transcript.steps[len(self.task.continued) :]),
            reasoning_cut=self._reasoning_cut,
            answer_closed=self._answer_closed,
            stop_string=transcript.parser.stopped_by
            if transcript.parser.stopped_by in self.task.request.stop
            else None,
            notes=tuple(self._notes),
            meter=self.meter,
            context_full=reason == "length" and self.generated >= self.task.limit != self.task.options.max_tokens,
        )
        self._last_events = [*transcript.release(len(transcript), last), finished]
        if not (self.task.options.confidence or self._quoting):
            self.done = True
            return
        is_cut = reason == "length" and not self._closer
        self._survey = Survey(self.task, transcript, self.choice, end, last, own_steps, is_cut)
        self._chore = partial(self._go_on_surveying, None)

    def _go_on_surveying(self, logits: Logits | None) -> None:
        assert self._survey
        if (turn := self._survey.next_turn(logits)) is None:
            *events, finished = self._last_events
            assert isinstance(finished, Finished)
            self._last_events, self.done = [*events, replace(finished, fields=self._survey.fields)], True
            return
        same = self.turn_start + common_prefix(self.tokens[self.turn_start :], turn)
        self.tokens[self.turn_start :] = turn
        for reader in self._readers:
            reader.unchanged = min(reader.unchanged, same)

    def _logprobs(self, token: int, own: Logits | None, row: Row, mask: Mask) -> logprobs.Reported:
        pieces, count = self.vocabulary.pieces, self.task.request.logprobs
        if own is None or count is None:
            return 0.0, ()
        if self.task.request.odds_after_sampling:
            return logprobs.of_shares(self._sampler.drawn_from(row.logits, mask, token), token, count, pieces)
        return logprobs.of_logits(own, token, count, pieces)
