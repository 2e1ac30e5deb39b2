"""What vLLM and SGLang do behind their HTTP: a model's logits, masked by llguidance's reading of `tokenizer.json`."""

from itertools import takewhile

import numpy as np
from llguidance import LLMatcher, LLTokenizer

from lastword.core.request import Options
from lastword.decoding.sampler import Mask, Sampler, top
from lastword.engines.llama.backend import LlamaBackend
from lastword.engines.llama.model import LoadedModel
from lastword.memory.backend import Run
from lastword.scheduler.settings import Settings

CONTEXT = 2048


class Weights:
    def __init__(self, model, repository):
        self._model = LoadedModel(model)
        self._backend = LlamaBackend(self._model, Settings(context_size=CONTEXT, slots=1, threads=1))
        self._fed, self.salt = [], None
        self.eos = self._model.facts.vocabulary.eos
        self.tokenizer = LLTokenizer((repository / "tokenizer.json").read_text("utf-8"), eos_token=self.eos)

    def close(self):
        self._backend.close()
        self._model.close()

    def cached(self, tokens):
        return sum(takewhile(bool, map(int.__eq__, self._fed, tokens[:-1])))

    def generate(self, prompt, grammar, most, wishes, likeliest):
        """Each token, with its log-probability and the likeliest others'. Raises `ValueError` for a bad grammar."""
        matcher = LLMatcher(self.tokenizer, grammar, log_level=0) if grammar else None
        if matcher and matcher.is_error():
            raise ValueError(f"Grammar error: {matcher.get_error()}")
        return self._tokens(list(prompt), matcher, most, wishes, likeliest)

    def _tokens(self, tokens, matcher, most, wishes, likeliest):
        given = {name: wishes[name] for name in ("temperature", "top_k", "top_p")} | {"min_p": wishes.get("min_p", 0)}
        options = Options(**given, seed=wishes.get("seed", wishes.get("sampling_seed")))
        sampler = Sampler(options, {int(token): bias for token, bias in wishes.get("logit_bias", {}).items()}, 0)
        for _ in range(most):
            logits = self._logits(tokens)
            mask = Mask(matcher.compute_bitmask() if matcher else b"\xff" * (-(-len(logits) // 32) * 4))
            odds = mask.apply(logits).astype(np.float64)
            odds -= odds.max() + np.log(np.exp(odds - odds.max()).sum())
            sampler.adjust(logits, tokens)
            tokens.append(token := sampler.sample(logits, mask))
            best = top(odds, likeliest).tolist() if likeliest else []
            yield token, float(odds[token]), {other: float(odds[other]) for other in best}
            if token == self.eos or token in wishes["stop_token_ids"]:
                return
            if matcher:
                matcher.consume_token(token)

    def _logits(self, tokens):
        kept = self.cached(tokens)
        self._backend.cut(0, kept) if kept else self._backend.clear(0)
        self._fed = list(tokens)
        self._backend.launch([Run(0, kept, tokens[kept:], [len(tokens) - kept - 1])])
        return self._backend.collect().logits[0].copy()
