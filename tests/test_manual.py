"""The manual's examples, read out of its Markdown and run, and its links.

A `text` block straight after an example is what that example printed. Another processor may turn a near tie, so the two
are compared exactly only where the model is sure.
"""

import io
import json
import os
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import pytest
from support.servers import LASTWORD, SMALL_MODEL, given, launched

import lastword

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
SHOWN_URL = "http://127.0.0.1:8080"
FENCED = re.compile(r"^(`{3,})(\w*)\n(.*?)^\1\n", re.MULTILINE | re.DOTALL)
PART = re.compile(
    r"^#+ (?P<heading>[^\n]+)|^```(?P<language>\w+)\n(?P<code>.*?)^```\n(?:\n```text\n(?P<shown>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)


class Example(NamedTuple):
    language: str
    code: str
    shown: str


def examples_of(page):
    """The examples that show their output, by page and heading."""
    for part in PART.finditer((ROOT / page).read_text()):
        if part["heading"]:
            heading = part["heading"]
        elif part["shown"]:
            yield (Path(page).stem, heading), Example(part["language"], part["code"], part["shown"].strip())


RUN_PAGES = ["README.md", "docs/guide.md", "docs/python.md"]
FOUND = [each for page in RUN_PAGES for each in examples_of(page)]
EXAMPLES = dict(FOUND)


def same(printed, shown):
    assert printed == shown


def shape(value):
    if isinstance(value, dict):
        return {key: shape(each) for key, each in value.items()}
    return type(value)


def both_match(pattern):
    def check(printed, shown):
        assert re.fullmatch(pattern, shown, re.DOTALL)
        assert re.fullmatch(pattern, printed, re.DOTALL)

    return check


def same_but_for_pieces(printed, shown):
    assert printed.replace("|", "") == shown.replace("|", "")


def cut_and_closed(printed, shown):
    for output in (printed, shown):
        cut, closed = re.fullmatch(r"cut (.*)\nclose (.*)", output).groups()
        assert cut.startswith("[")
        assert isinstance(json.loads(closed), list)


CHECKS = {
    ("README", "A fact, kept"): same,
    ("README", "A folder in, a table out"): same,
    ("guide", "A 422"): same,
    ("guide", "Extract from many documents"): same,
    ("guide", "Classify, and review the doubtful cases"): both_match(
        r"(accept|review) positive [01]\.\d\d\n(accept|review) negative [01]\.\d\d\n(accept|review) \w+ [01]\.\d\d"
    ),
    ("guide", "Stream an answer"): same_but_for_pieces,
    ("guide", "Read an image"): same,
    ("guide", "Move from llama-server"): same,
    ("guide", "Move from Ollama"): same,
    ("guide", "A cut answer"): cut_and_closed,
    ("python", "The Python API"): same,
    ("python", "Tools"): both_match(r"get_weather \{'city': '(Oslo|Rome)'\}"),
    ("python", "Confidence and quotes"): both_match(r"number=.+ Source\(message=0, start=\d+, end=\d+\)"),
    ("python", "Streaming"): same,
    ("python", "Batches"): same,
    ("python", "With asyncio"): same,
    ("python", "`lastword run`"): same,
    ("python", "Many prompts: `--jsonl`"): same,
}
THINKING, CALLING = ("README", "lastword"), ("guide", "Call a tool")
"""These show a model that is too large for the tests, so a scripted one says what it said."""
FAILING = "guide", "A 422 from a guard"
"""Its thousand tries take a trained model half a minute."""
ROUTED = "guide", "Several models"


@pytest.fixture(scope="module")
def run(small_model, tmp_path_factory):
    """Run an example as a reader would, but on one thread and against the given server, and return what it prints."""
    folder, names = tmp_path_factory.mktemp("manual"), {}
    load = lastword.Model

    def run_example(example, url):
        code = example.code.replace(SHOWN_URL, url)
        if example.language == "python":
            with redirect_stdout(io.StringIO()) as printed:
                exec(compile(code, "<manual>", "exec", dont_inherit=True), names)
            return printed.getvalue().strip()
        if code.startswith("curl") and not shutil.which("curl"):
            pytest.skip("curl is not installed")
        code, _, selector = code.partition("| jq ")
        script = f'lastword() {{ {shlex.join(LASTWORD)} "$@" -t 1; }}\n{code}'
        variables = os.environ | {"no_proxy": "127.0.0.1"}
        done = subprocess.run(["sh", "-c", script], cwd=folder, env=variables, capture_output=True, text=True)
        assert done.returncode == ('"error"' in example.shown), done.stderr
        return selected(done.stdout, selector) if selector else done.stdout.strip()

    with pytest.MonkeyPatch.context() as patch, ExitStack() as models:
        patch.setattr(lastword, "Model", lambda **where: models.enter_context(load(threads=1, **where)))
        yield run_example


def selected(reply, selector):
    """What jq prints for `.a[0].b` or `.a | {b, c}`. It may not be installed."""
    path, _, keys = selector.partition("{")
    value = json.loads(reply)
    for step in re.findall(r"\w+", path):
        value = value[int(step) if step.isdigit() else step]
    if keys:
        value = {key: value[key] for key in re.findall(r"\w+", keys)}
    return json.dumps(value, indent=2, ensure_ascii=False)


@pytest.fixture(scope="module")
def started(run, trained):
    """These make files or names, such as `person.json` and `model`, that later examples use."""
    firsts = [("guide", "Extract from many documents"), ("python", "`lastword run`"), ("python", "The Python API")]
    return {place: run(EXAMPLES[place], trained.url) for place in firsts}


@pytest.mark.parametrize("place", sorted(CHECKS, key=lambda place: place[0] != "python"), ids=": ".join)
def test_an_example_prints_what_the_page_shows(place, run, started, trained):
    example = EXAMPLES[place]
    CHECKS[place](started.get(place) or run(example, trained.url), example.shown)


def test_the_readme_s_request_gets_thinking_and_then_an_answer(run, puppet):
    shown = json.loads(EXAMPLES[THINKING].shown)
    server = puppet("qwen3", ["<think>", "\n", "Five less.", "\n", "</think>", "\n\n", shown["content"]])
    message = json.loads(run(EXAMPLES[THINKING], server.url))
    assert shape(message) == shape(shown)
    assert (message["reasoning_content"], message["content"]) == ("Five less.", shown["content"])


def test_the_tool_example_makes_the_round_trip(run, puppet, monkeypatch):
    call = EXAMPLES[CALLING].shown.splitlines()[0]
    name, arguments = call.split(" ", 1)
    written = f'\n{{"name": "{name}", "arguments": {arguments}}}\n'
    server = puppet("qwen3", ["<tool_call>", written, "</tool_call>"])
    asked, prepare = [], server.service.prepare
    monkeypatch.setattr(server.service, "prepare", lambda request: asked.append(request) or prepare(request))
    called, _, sent = run(EXAMPLES[CALLING], server.url).splitlines()[0].partition(" ")
    assert (called, shape(json.loads(sent))) == (name, shape(json.loads(arguments)))
    assert [message.role for message in asked[-1].messages] == ["user", "assistant", "tool"]


def test_the_impossible_quote_gets_its_error(run, puppet):
    server = puppet("plain", ['["', "4711", '"]'])
    error, shown = map(json.loads, (run(EXAMPLES[FAILING], server.url), EXAMPLES[FAILING].shown))
    assert (error["code"], error["type"]) == (shown["code"], shown["type"]) == (422, "constraint_error")
    assert "no valid choice was found" in error["message"]


def test_the_router_s_example_gets_an_answer_and_a_vector(run, tmp_path):
    [preset] = re.findall(r"^```ini\n(.*?)^```", (ROOT / "docs" / "guide.md").read_text(), re.MULTILINE | re.DOTALL)
    (tmp_path / "models.ini").write_text(preset)
    with launched(f"--models-preset {tmp_path / 'models.ini'}") as router:
        same(run(EXAMPLES[ROUTED], router.url), EXAMPLES[ROUTED].shown)


def test_no_example_goes_unrun():
    assert sorted(place for place, _ in FOUND) == sorted([*CHECKS, THINKING, CALLING, FAILING, ROUTED])
    for page in RUN_PAGES:
        for part in PART.finditer((ROOT / page).read_text()):
            if part["code"] and not part["shown"] and part["language"] != "ini":
                assert all(re.search(r"lastword serve|install\.sh", line) for line in part["code"].splitlines())


def test_the_servers_that_the_examples_need_have_real_flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models.ini").touch()
    Path("models").mkdir()
    text = "".join((ROOT / page).read_text() for page in RUN_PAGES)
    commands = re.findall(r"lastword serve (-[^`#\n]+)", text)
    assert any(SMALL_MODEL in flags for flags in commands)
    for flags in commands:
        given(flags)


def test_every_public_name_is_described():
    page = (ROOT / "docs" / "python.md").read_text()
    assert [name for name in lastword.__all__ if not re.search(rf"(`|lastword\.){name}\b", page)] == []


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        name, _, anchor = target.partition("#")
        yield (page.parent / name).resolve() if name else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = [
        (to.name, anchor) for to, anchor in links(page) if not to.exists() or (anchor and anchor not in anchors(to))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {to for to, _ in links(PAGES[0])}
