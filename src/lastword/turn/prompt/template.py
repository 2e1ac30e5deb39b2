"""Chat templates, which arrive inside downloaded models and so run in a sandbox."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols

from lastword.base.priority import give_way
from lastword.core import exact_json
from lastword.core.errors import RequestError, SetupError
from lastword.turn.prompt.allowance import Allowance, RunawayError
from lastword.turn.prompt.sandbox import ALLOWANCE, Sandbox

Entry = dict[str, Any]
"""A message or a tool, as templates expect it."""
CHATML = (
    "{% for message in messages %}{{ '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
"""For a model that comes without a template."""


class _Generation(Extension):
    """`{% generation %}` marks text for training, and means nothing here."""

    tags = {"generation"}

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _copy(value: Any) -> Any:
    give_way()
    if isinstance(value, dict):
        return {key: item if isinstance(item, str) else _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, (list, tuple)) else value


def _to_json(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    return exact_json.dumps(value, ensure_ascii=ensure_ascii, default=_list_or_null, **layout)


def _list_or_null(value: Any) -> list[Any] | None:
    """Filters such as `map` give iterators, which templates expect to print as lists."""
    return list(value) if isinstance(value, Iterator) else None


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


_ENVIRONMENT = Sandbox(
    {"tojson": _to_json, "from_json": exact_json.loads},
    trim_blocks=True,
    lstrip_blocks=True,
    extensions=[loopcontrols, _Generation],
)
_ENVIRONMENT.globals["raise_exception"] = _raise
_ENVIRONMENT.globals["strftime_now"] = lambda layout: datetime.now().strftime(layout)


class Template:
    def __init__(self, source: str, bos: str = "", eos: str = "") -> None:
        try:
            self._compiled = _ENVIRONMENT.checked(source)
        except jinja2.TemplateSyntaxError as error:
            raise SetupError(f"the chat template is broken at line {error.lineno}: {error.message}") from None
        self.source = source
        self.wants_parts = False
        """Some templates for images show a content only if it is a list of parts."""
        self._tokens = {"bos_token": bos, "eos_token": eos}

    def render(self, messages: list[Entry], tools: list[Entry], variables: Entry, prompt: bool = True) -> str:
        """With `prompt`, the text ends where the model's turn starts. Templates may change what they are given."""
        now = datetime.now()
        dates = {"datetime": f"{now:%b %d %Y}", "date_string": f"{now:%d %b %Y}"}
        context: Entry = self._tokens | dates | _copy(variables)
        context |= {"messages": _copy(messages), "add_generation_prompt": prompt}
        for message in context["messages"] if self.wants_parts else ():
            if isinstance(text := message.get("content"), str):
                message["content"] = [{"type": "text", "text": text}]
        if tools:
            context["tools"] = _copy(tools)
        if "functions" in self.source:
            context.setdefault("functions", exact_json.dumps([tool["function"] for tool in tools]))
        allowance = ALLOWANCE.set(Allowance([messages, tools, variables], len(messages) + len(tools)))
        try:
            return self._compiled.render(context)
        except RunawayError:
            raise
        except Exception as error:  # A template is a program, and can fail in any way.
            raise RequestError(f"messages: the chat template refuses them: {' '.join(str(error).split())}") from None
        finally:
            ALLOWANCE.reset(allowance)
