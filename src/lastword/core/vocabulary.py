"""A model's tokens, with markers kept apart from text."""

from __future__ import annotations

import codecs
import re
import threading
from array import array
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property, lru_cache
from types import SimpleNamespace

from cachetools import LRUCache
from llguidance import LLTokenizer, TokenizerWrapper

from lastword.base.symbols import MARK, mark, pieces, token_of

TAG = re.compile(r"</?[^\s<>]+>|\[/?[A-Z_]+\]")
"""What a marker usually looks like."""
_HTML = re.compile(
    r"</?(t[dhr]|table|caption|thead|tbody|tfoot|h[1-6]|[abipsu]|[uo]l|li|em|su[bp]"
    r"|strong|code|div|span|img|html|body|blockquote)>"
)
UNMERGEABLE = "\x02"
_REMEMBERED_TOKENS = 1 << 19
_SHORT = 64
"""Forced text and guesses are this short, and come up again and again."""

Tokenize = Callable[[str, bool], list[int]]
"""The model's own tokenizer. It adds no start token, and finds control tokens only if the flag is set."""


def is_marker(added_token: str) -> bool:
    """Whether a token that was added to a vocabulary is markup, and not ordinary text such as a run of spaces."""
    return bool(TAG.fullmatch(added_token) or re.fullmatch("｜.+｜", added_token)) and not _HTML.fullmatch(added_token)


class Vocabulary:
    def __init__(
        self,
        token_bytes: Sequence[bytes],
        markers: Iterable[int],
        tokenize: Tokenize,
        *,
        ends: Collection[int],
        bos: int | None = None,
        eos: int | None = None,
        add_bos: bool = False,
    ) -> None:
        self.pieces = token_bytes
        self.markers = frozenset(markers) | frozenset(ends)
        self.ends = frozenset(ends)
        self.bos, self.eos, self.add_bos = bos, eos, add_bos
        self._tokenize = tokenize
        self.marker_ids = {self.text(token): token for token in sorted(self.markers) if len(self.text(token)) > 1}
        self._marker = re.compile("|".join(map(re.escape, sorted(self.marker_ids, key=len, reverse=True))) or "(?!)")
        self.blanks = [token for token, piece in enumerate(token_bytes) if piece.isspace()]
        """The tokens that are only whitespace."""
        self._encode_short = lru_cache(maxsize=4096)(self._encode)
        self._adds_space = self.decode(tokenize("a", False)) != b"a"
        self._known: LRUCache[object, array[int]] = LRUCache(_REMEMBERED_TOKENS, lambda tokens: len(tokens) + 256)
        self._lock = threading.Lock()
        self._starting_with: dict[bytes, list[int]] = {}
        # A prompt can be tokenized turn by turn, unless the marker that ends one swallows the space before it.
        cuts = [text for text in map(self.text, self.ends) if len(text) > 1 and self._is_a_clean_cut(text)]
        self._turn_ends = re.compile(f"(?=(?:{'|'.join(map(re.escape, cuts)) or '(?!)'}))")

    def _is_a_clean_cut(self, marker: str) -> bool:
        whole = self._tokenize(f"a \n{marker} b", True)
        return self.marker_ids.get(marker) in whole and whole == self._tokenize("a \n", True) + self._continue(
            f"{marker} b", True
        )

    @staticmethod
    def of_bytes(markers: Iterable[str], eos: str) -> Vocabulary:
        """A token for each byte and marker: enough to work with a template that comes without a model."""
        names = list(dict.fromkeys([eos, *markers]))

        ids = {name: token for token, name in enumerate(names, 256)}
        finder = re.compile(f"({'|'.join(map(re.escape, sorted(names, key=len, reverse=True)))})")

        def tokenize(text: str, special: bool) -> list[int]:
            parts = enumerate(finder.split(text) if special else [text])
            return [token for index, part in parts for token in ([ids[part]] if index % 2 else part.encode())]

        token_bytes = [*(bytes([byte]) for byte in range(256)), *(name.encode() for name in names)]
        return Vocabulary(token_bytes, ids.values(), tokenize, ends=[256], eos=256)

    def __len__(self) -> int:
        return len(self.pieces)

    def text(self, token: int | None) -> str:
        return "" if token is None else self.pieces[token].decode(errors="replace")

    def marked_text(self, token: int) -> str:
        return mark(token) if token in self.markers else self.text(token)

    def decode(self, tokens: Iterable[int]) -> bytes:
        return b"".join([self.pieces[token] for token in tokens])

    def decode_marked(self, tokens: Iterable[int], start: bytes = b"") -> str:
        """`start` are the bytes of a character that the first token completes. One that is left open is left out."""
        utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")
        utf8.decode(start)
        return "".join(mark(token) if token in self.markers else utf8.decode(self.pieces[token]) for token in tokens)

    @cached_property
    def ids(self) -> dict[bytes, int]:
        """By a token's `exact_piece`."""
        return {self.exact_piece(token): token for token in range(len(self))}

    def starting_with(self, first_bytes: bytes) -> list[int]:
        """The tokens whose `exact_piece` starts with any of these bytes."""
        if first_bytes not in self._starting_with:
            found = [token for piece, token in self.ids.items() if piece and piece[0] in first_bytes]
            self._starting_with[first_bytes] = found
        return self._starting_with[first_bytes]

    def exact_piece(self, token: int) -> bytes:
        """Its bytes, or for a marker some that no text has."""
        return b"\xfd%d\xfd" % token if token in self.markers else self.pieces[token]

    def exact(self, marked: str) -> bytes:
        return b"".join(
            self.exact_piece(piece) if isinstance(piece, int) else piece.encode() for piece in pieces(marked)
        )

    def marked(self, markup: str) -> str:
        """Trusted text, with each marker's spelling turned into the marker."""
        return self._marker.sub(lambda found: mark(self.marker_ids[found[0]]), markup)

    def spelled(self, marked: str) -> str:
        return marked if marked.isascii() else MARK.sub(lambda found: self.text(token_of(found[0])), marked)

    def broken(self, text: str, seam: str) -> str:
        """`text` with `seam` inside every marker's spelling, so that no tokenizer finds one."""
        parts, start = [], 0
        while found := self._marker.search(text, start):
            parts.append(text[start : found.start() + 1])
            start = found.start() + 1
        return seam.join([*parts, text[start:]])

    def encode_prompt(self, first: str, *later: str, special: bool = True) -> list[int]:
        """Trusted text, in which no token spans two parts."""
        opening, *turns = self._turn_ends.split(first) if special else [first]
        tokens = self._remembered(opening, special, continues=False)
        for part in (*turns, *(turn for text in later for turn in self._turn_ends.split(text))):
            tokens += self._remembered(part, special, continues=True)
        return tokens

    def encode_mixed(self, parts: Iterable[int | str], special: bool) -> list[int]:
        """Tokens and texts, each text by itself."""
        tokens: list[int] = []
        for part in parts:
            tokens += [part] if isinstance(part, int) else self.encode_prompt(part, special=special)
        return tokens

    def _remembered(self, text: str, special: bool, continues: bool) -> list[int]:
        """Agents send the same system message, tools and history again and again."""
        key = text, special, continues
        with self._lock:
            known = self._known.get(key)
        if known is None:
            known = array("i", (self._continue if continues else self._tokenize)(text, special))
            if len(known) < _REMEMBERED_TOKENS // 2:
                with self._lock:
                    self._known[key] = known
        return known.tolist()

    def with_start(self, tokens: list[int]) -> list[int]:
        """Many templates print the start token themselves."""
        return [self.bos, *tokens] if self.add_bos and self.bos is not None and tokens[:1] != [self.bos] else tokens

    def encode(self, marked: str) -> list[int]:
        """Text that follows other text. Only marks become markers, never their spellings."""
        return list(self._encode_short(marked)) if len(marked) <= _SHORT else self._encode(marked)

    def _encode(self, marked: str) -> list[int]:
        tokens = []
        for piece in pieces(marked):
            if isinstance(piece, int):
                tokens.append(piece)
            else:
                for part in self.broken(piece, mark(0)).split(mark(0)):
                    tokens += self._continue(part, False)
        return tokens

    def _continue(self, text: str, special: bool) -> list[int]:
        if not self._adds_space:
            return self._tokenize(text, special)
        return self._tokenize(UNMERGEABLE + text, special)[len(self._tokenize(UNMERGEABLE, False)) :]

    def guide(self, ends: Collection[int]) -> LLTokenizer:
        """llguidance's view of the vocabulary, in which any of `ends` finishes a turn. Slow to build."""
        return LLTokenizer(TokenizerWrapper(_Adapter(self, min(ends))), eos_token=sorted(ends))


class _Adapter(SimpleNamespace):
    def __init__(self, vocabulary: Vocabulary, eos: int) -> None:
        special = sorted(vocabulary.markers)
        # llguidance would take a marker with no spelling for the start of any other.
        tokens = [piece or b"<unused %d>" % token for token, piece in enumerate(vocabulary.pieces)]
        super().__init__(eos_token_id=eos, bos_token_id=None, tokens=tokens, special_token_ids=special)
        self._vocabulary = vocabulary

    def __call__(self, text: bytes) -> list[int]:
        return self._vocabulary.encode(text.decode())
