"""One choice of one request, from its prompt to its last event: the step, and the actions of the rules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from lastword.core.errors import ConstraintError
from lastword.core.events import Event, Finished, Meter, Origin
from lastword.decoding import report
from lastword.decoding.branch import RunningBranch
from lastword.decoding.distribution import distribution_of, logprob_of
from lastword.decoding.rule import Action, Chore, Finish, Force, Rewind, Search, Searching, Wish
from lastword.decoding.rules import Rules
from lastword.decoding.sampler import Logits, Mask, Sampler
from lastword.decoding.searches.evidence.fields import Evidence, Report
from lastword.decoding.task import Task
from lastword.decoding.transcript import Pick, Transcript


@dataclass
class _Pending:
    """A search that is under way."""

    work: Searching[Action | None]
    due: int
    """The step at which the turn waits for the result."""
    otherwise: Callable[[], None]
    """What to do if the result is None."""
    branches: list[RunningBranch] = field(default_factory=list)


class Decoder:
    """It follows the protocol `Decoding`, which says what an engine does with it."""

    def __init__(self, task: Task, choice: int = 0) -> None:
        self.task, self.choice = task, choice
        self.transcript = Transcript(task)
        self.meter = Meter()
        self.done = False
        self._rules = Rules(self.transcript)
        self._sampler = Sampler(task.options, task.bias, choice, task.chains)
        self._sampled = self.transcript.watch()
        self._mask: Mask | None = None
        self._chore: Callable[[], None] | None = None
        self._search: _Pending | None = None
        self._last_events: list[Event] = []
        self._run_on()
        self.do_chores()

    # The step.

    def prepare(self) -> None:
        if self._mask is None:
            self._mask = self.mask()
            if not self._mask.is_wide:
                self._mask.ids()

    def choose(self, logits: Logits) -> Pick | None:
        transcript = self.transcript
        own = logits.copy() if self.task.request.logprobs is not None or self._keeps_distribution else None
        self._sampler.adjust(logits, transcript.tokens, self._sampled.take())
        self.prepare()
        wish = self._wish(logits)
        if wish and (action := _first(rule.before_choice(wish) for rule in self._rules.having("before_choice"))):
            self._act(action, otherwise=partial(self._sample_and_commit, logits.copy(), wish, own))
            return None
        return self._sample(logits, wish, own)

    def _sample(self, logits: Logits, wish: Wish | None, own: Logits | None) -> Pick | None:
        """`own` are the logits before any bias or penalty, if they are to be reported."""
        allowed, self._mask = self._mask, None
        while allowed and (valid := self._rules.narrow(logits, allowed)):
            preferred = self._rules.steer(wish, logits, valid) if wish else valid
            token = self._sampler.sample(logits, preferred, self.transcript.is_greedy)
            if not self.vetoes(token):
                logprobs = report.logprobs(self.transcript, self._sampler, token, own, logits, preferred)
                distribution = (
                    distribution_of(own, valid, token) if own is not None and self._keeps_distribution else None
                )
                return Pick(token, *logprobs, distribution=distribution)
            allowed.remove(token)
        self.back_up()
        return None

    def commit(self, pick: Pick, origin: Origin = "sampled") -> None:
        if pick.token not in self.task.ends:
            action = _first(rule.before_append(pick.token) for rule in self._rules.having("before_append"))
            self._act(action, otherwise=partial(self._go_on_with, pick, origin))
        elif not self.intercepts(pick.token):
            if not self.transcript.matcher.is_accepting():
                raise ConstraintError("the turn ended before its grammar was complete")
            self._finish(Finish(is_complete=True), pick)

    def _go_on_with(self, pick: Pick, origin: Origin) -> None:
        self._append(pick, origin)
        self._run_on()

    def _run_on(self) -> None:
        """Do all that needs no logits."""
        while (action := _first(rule.after_token() for rule in self._rules.having("after_token"))) and self._apply(
            action, self._run_on
        ):
            pass

    # The parts of the step. An engine that samples for itself uses the public ones too.

    def mask(self) -> Mask:
        matcher = self.transcript.matcher
        mask, banned = Mask(matcher.compute_bitmask()), self.banned()
        if not self._rules.guards.bans:
            self.transcript.check_matcher()
        for token in banned:
            mask.remove(token)
        return mask

    def banned(self) -> list[int]:
        return [token for rule in self._rules.having("banned") for token in rule.banned()]

    def vetoes(self, token: int) -> bool:
        return any(rule.vetoes(token) for rule in self._rules.having("vetoes"))

    def asks_model(self) -> bool:
        """Whether the rules need the model's own next token, so that an engine should sample it with no mask."""
        return self._rules.values.asks_model()

    def intercepts(self, token: int) -> bool:
        """Show the rules a token that the model has written. True if one of them has acted in its place."""
        wish = Wish(token, self.transcript.refuses(token))
        if action := _first(rule.before_choice(wish) for rule in self._rules.having("before_choice")):
            self._act(action, otherwise=lambda: None)
        return action is not None

    def back_up(self) -> None:
        """For when no token is left to choose."""
        action = _first(rule.at_dead_end() for rule in self._rules.having("at_dead_end"))
        assert action
        self._act(action, otherwise=self._run_on)

    def _wish(self, logits: Logits) -> Wish | None:
        """None in plain chat, which has nothing to correct and is spared the search for the likeliest token."""
        plan = self.task.plan
        if not (plan.binding or plan.tools or self.transcript.parser.in_reasoning):
            return None
        assert self._mask is not None
        token = int(logits.argmax())
        if token in self._mask:
            return Wish(token, False, logprob_of(logits, token) if plan.has_quotes else 0.0)
        is_refused = self.transcript.refuses(token)
        if not is_refused and self.asks_model() and token not in self.banned():
            self._mask.add(token)  # Where text is forced, llguidance's mask has only its own way to tokenize that.
        return Wish(token, is_refused, logprob_of(logits, token))

    def _sample_and_commit(self, logits: Logits, wish: Wish, own: Logits | None) -> None:
        if pick := self._sample(logits, wish, own):
            self.commit(pick)

    @property
    def _keeps_distribution(self) -> bool:
        plan, parser = self.task.plan, self.transcript.parser
        return self.task.options.confidence and bool(plan.answer or plan.tools) and not parser.in_reasoning

    # Actions.

    def _act(self, action: Action | None, otherwise: Callable[[], None]) -> None:
        if action is None:
            otherwise()
        elif self._apply(action, otherwise):
            self._run_on()

    def _apply(self, action: Action, otherwise: Callable[[], None]) -> bool:
        """True if the rules have to be asked again. `otherwise` follows a chore or a search that has no result."""
        match action:
            case Force(tokens):
                return self._force(tokens)
            case Rewind(size, tokens, is_value):
                self._rewind(size)
                return self._force(tokens, is_value)
            case Chore(work):
                self._chore = lambda: self._act(work(), otherwise)
            case Search(work, ahead):
                self._drop_search()
                self._search = _Pending(work, len(self.transcript) + ahead, otherwise)
                self._chore = self._resume_search
            case Finish():
                self._finish(action)
        return False

    def _force(self, tokens: Sequence[int], is_value: bool = False) -> bool:
        tokens = [token for token in tokens if token not in self.task.ends][: self.transcript.tokens_left]
        for token in tokens:
            self._append(Pick(token, is_value=is_value), "forced")
        return bool(tokens)

    def _append(self, pick: Pick, origin: Origin) -> None:
        self._mask = None
        self.transcript.append(pick, origin)
        for rule in self._rules.having("appended"):
            rule.appended()

    def _rewind(self, size: int) -> None:
        self._mask = None
        self._drop_search()
        self.transcript.rewind(size)
        self._rules.rewound(size)

    def _finish(self, finish: Finish, end: Pick | None = None) -> None:
        """`end` is the end token, if the model wrote one."""
        transcript, own_steps = self.transcript, len(self.transcript)
        if finish.closing:
            own_steps = finish.closing.size
            self._apply(finish.closing, self._run_on)
        is_cut = not (finish.is_complete or finish.closing)
        last = transcript.finish(is_cut)
        if finish.is_complete and (retreat := self._rules.guards.check_turn(last)):
            self._act(retreat, self._run_on)
            return
        self._drop_search()
        finished = report.finished(transcript, self._rules, finish, last, end, self.meter)
        self._last_events = list(transcript.release(len(transcript), last))
        corrections = self._rules.values.corrections
        if self.task.options.confidence or self.task.plan.has_quotes or corrections:
            fields = Evidence(transcript, self.choice, end, corrections).fields(last, own_steps, is_cut)
            self._apply(Search(self._end_with_fields(finished, fields)), otherwise=lambda: None)
        else:
            self._end(finished)

    def _end_with_fields(self, finished: Finished, fields: Searching[Report]) -> Searching[None]:
        found, notes = yield from fields
        is_wanted = found or self.task.options.confidence or self.task.plan.has_quotes
        self._end(replace(finished, fields=found if is_wanted else None, notes=(*finished.notes, *notes)))

    def _end(self, finished: Finished) -> None:
        self._last_events.append(finished)
        self.done = True

    # Chores and searches.

    @property
    def branches(self) -> list[RunningBranch]:
        return [branch for branch in self._search.branches if not branch.outcome] if self._search else []

    @property
    def is_searching(self) -> bool:
        return self._search is not None

    @property
    def _awaits_search(self) -> bool:
        return self._search is not None and len(self.transcript) >= self._search.due

    @property
    def needs_logits(self) -> bool:
        return not (self.done or self._chore or self._awaits_search)

    @property
    def has_chores(self) -> bool:
        return self._chore is not None or (self._awaits_search and not self.branches)

    def do_chores(self) -> None:
        while self.has_chores:
            chore, self._chore = self._chore or self._resume_search, None
            chore()

    def _resume_search(self) -> None:
        search = self._search
        assert search
        outcomes = [branch.outcome for branch in search.branches if branch.outcome]
        try:
            branches = search.work.send(outcomes) if outcomes else next(search.work)
        except StopIteration as end:
            self._search = None
            self._act(end.value, search.otherwise)
            return
        assert branches
        search.branches = [RunningBranch(branch, self.task) for branch in branches]
        if not self._awaits_search:
            go_on, search.otherwise = search.otherwise, self._run_on
            go_on()

    def _drop_search(self) -> None:
        for branch in self.branches:
            branch.end()
        self._search = None

    # Events.

    @property
    def hold(self) -> int | None:
        return self._rules.hold

    def take_events(self) -> list[Event]:
        events, self._last_events = self._last_events, []
        if self.done or events:
            return events
        hold = self.hold
        return list(self.transcript.release(len(self.transcript) if hold is None else hold))


def _first(actions: Iterable[Action | None]) -> Action | None:
    return next(filter(None, actions), None)
