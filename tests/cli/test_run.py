"""`lastword run`: as a subprocess, but for the tables of inputs, where starting Python would take most of the time."""

import io
import json
import os
import subprocess
import sys
from contextlib import suppress

import pytest
from support.ggufs import scripted
from support.servers import closed, tool

from lastword.cli import main

THINKS = ["<think>", "\n", "High water", " is soon.", "\n", "</think>", "\n\n", '{"port": "', "Brést", '"}']
ANSWER = '{"port": "Brést"}'
# This template refuses a request that says "tell", and quotes its messages.
TELLTALE = (
    "{% for m in messages %}{% if 'tell' in m.content %}{{ raise_exception(messages | map(attribute='content') | list"
    " | tojson) }}{% endif %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    return ["run", "-m", str(scripted(tmp_path_factory.mktemp("model"), "qwen3", THINKS)), "-t", "1", "-c", "1024"]


@pytest.fixture
def command(flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "port.json").write_text(json.dumps(closed(port="string")), encoding="utf-8-sig")
    (tmp_path / "bad.json").write_text(json.dumps(closed(port={"pattern": "(a"})))
    (tmp_path / "ebb.gbnf").write_bytes(b'root ::= word\r\nword ::= "ebb"\r\n')
    (tmp_path / "empty.jsonl").write_text("\n")
    (tmp_path / "telltale.jinja").write_text(TELLTALE)
    return [sys.executable, "-m", "lastword", *flags]


@pytest.fixture
def run(command):
    def call(*arguments, stdin=b"", **variables):
        done = subprocess.run(
            [*command, *arguments], input=stdin, capture_output=True, timeout=120, env=os.environ | variables
        )
        return done.returncode, done.stdout.decode(), done.stderr.decode()

    return call


def jsonl(*lines):
    return b"".join((line if isinstance(line, bytes) else json.dumps(line).encode()) + b"\n" for line in lines)


def outcomes(stdout):
    return [json.loads(line) for line in stdout.splitlines()]


def test_the_answer_and_the_reasoning_go_apart_and_json_is_utf8_in_any_locale(run):
    status, out, err = run("When?", "--schema", "port.json", PYTHONIOENCODING="ascii")
    assert (status, out, err.strip()) == (0, ANSWER + "\n", "High water is soon.")


def test_a_grammar_holds_for_a_prompt_on_standard_input(run):
    assert run("--grammar", "ebb.gbnf", stdin=b"When?\n")[:2] == (0, "ebb\n")


def test_the_prompt_reaches_the_template_as_it_was_typed(run):
    stdin = "\ufefftell\r\n me\r\n".encode()
    assert (
        '["Be brief.", "tell\\n me"]'
        in run("--chat-template-file", "telltale.jinja", "-sys", "Be brief.", stdin=stdin)[2]
    )


def test_a_cut_answer_has_status_1(run):
    status, out, err = run("When?", "--regex", "(ab|ba){50}", "-n", "12", "--reasoning", "off")
    assert (status, err) == (1, "lastword: the token limit cut the answer\n")
    assert 0 < len(out.strip()) < 100


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        ([], b" \n", "there is no prompt"),
        ([], b"caf\xe9", "standard input is not UTF-8"),
        (["When?", "-m", "none.gguf"], b"", "none.gguf: no such file"),
        (["When?", "--schema", "ebb.gbnf"], b"", "not JSON: line 1, column 1: Expecting value; found 'root ::= word'"),
        (["When?", "--grammar", "port.json"], b"", "port.json: "),
        (["--schema", "port.json", "ebb.gbnf"], b"", "on standard input: lastword run ... < ebb.gbnf"),
        (["--jsonl", "empty.jsonl"], b"", "empty.jsonl: there are no prompts"),
        (["--jsonl", "none.jsonl"], b"", "none.jsonl: No such file"),
        (["--jsonl", "-", "--schema", "bad.json"], b'"a"\n"b"\n', "bad.json: at #/properties/port/pattern"),
    ],
)
@pytest.mark.usefixtures("command")
def test_bad_input_is_named_in_one_line(flags, monkeypatch, capsys, arguments, stdin, cause):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin))))
    assert main([*flags, *arguments]) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--jsonl", "-"], "not allowed with"), (["--schema", "bad.json"], "bad.json: at #/properties/port/pattern")],
)
def test_an_error_is_one_line_and_status_2(run, arguments, cause):
    status, out, err = run("When?", *arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_lines_come_out_in_order_each_with_its_own_failure(run):
    failures = [
        (b'{"prompt": "When?"', "the line is not JSON: EOF while parsing an object at column 18"),
        (b'"caf\xe9"', "not UTF-8"),
        (b"[" * 5000, "not JSON"),
        (b"When?", "not JSON"),
        (["When?"], "one JSON object"),
        ({"id": 7, "text": "When?"}, 'either "prompt" or "messages"'),
        ({"prompt": 5}, "prompt: it must be a string"),
        ({"prompt": "When?", "n": 2}, "n: "),
        ({"prompt": "When?", "top_p": 9}, "top_p: "),
        ({"prompt": "When?", "json_schema": {"type": "colour"}}, "json_schema: at #/type"),
        ("long " * 2000, "the context holds"),
        ({"prompt": "When?", "max_tokens": 3}, "the token limit cut the answer"),
    ]
    stdin = jsonl({"id": "first", "prompt": "When?"}, b"", *(line for line, _ in failures), *["When?"] * 100)
    status, out, err = run("--jsonl", "-", "--schema", "port.json", stdin=stdin)
    first, *rest = outcomes(out)
    assert first | {"reasoning": first["reasoning"].strip()} == {
        "line": 1,
        "id": "first",
        "value": {"port": "Brést"},
        "reasoning": "High water is soon.",
    }
    assert [outcome["line"] for outcome in rest] == list(range(3, 115))
    for (_, cause), outcome in zip(failures, rest, strict=False):
        assert cause in outcome["error"]
        assert "value" not in outcome
    assert rest[5]["id"] == 7
    assert rest[11]["shortened"]
    assert [outcome["value"] for outcome in rest[12:]] == [{"port": "Brést"}] * 100
    assert (status, err) == (1, "lastword: 12 of 113 lines failed or were shortened\n")


def test_a_line_is_a_chat_request_that_overrides_the_flags(run):
    stdin = jsonl(
        {"messages": [{"role": "user", "content": "When?"}], "label": 1, "stream": True},
        {"prompt": "When?", "regex": "7{3}", "max_completion_tokens": 99},
        {"prompt": "When?", "schema": {"const": [1]}},
        {
            "prompt": "When?",
            "tools": [tool("tide", port={"const": "Cork"})],
            "tool_choice": "required",
            "parallel_tool_calls": False,
        },
        {"prompt": "When?", "reasoning_format": "none"},
    )
    status, out, err = run("--jsonl", "-", "--schema", "port.json", stdin=stdin)
    plain, pattern, schema, call, whole = outcomes(out)
    assert (status, err) == (0, ""), out
    assert (plain["value"], plain["notes"]) == ({"port": "Brést"}, ["not used: label, stream"])
    assert (pattern["value"], pattern.get("notes"), schema["value"]) == ("777", None, [1])
    assert call["tool_calls"] == [{"name": "tide", "arguments": {"port": "Cork"}}]
    assert whole["value"].endswith(f"</think>\n\n{ANSWER}")


def test_the_system_flag_serves_lines_that_have_no_system_message(run):
    own = {"messages": [{"role": "system", "content": "Own."}, {"role": "user", "content": "tell"}]}
    out = run("--jsonl", "-", "-sys", "Flag.", "--chat-template-file", "telltale.jinja", stdin=jsonl("tell", own))[1]
    flagged, kept = (outcome["error"] for outcome in outcomes(out))
    assert '["Flag.", "tell"]' in flagged
    assert '["Own.", "tell"]' in kept


@pytest.mark.parametrize(
    ("encoding", "between"),
    [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-16-be", "\n"), ("utf-8", "\r"), ("utf-8", " \n\t\n\ufeff")],
)
def test_files_are_read_as_editors_save_them(flags, tmp_path, capsys, encoding, between):
    ids = ["é", "a\u2028b\x85c", "潮"]
    lines = (json.dumps({"id": id, "prompt": "When?"}, ensure_ascii=False) for id in ids)
    (path := tmp_path / "in.jsonl").write_bytes(between.join(lines).encode(encoding))
    assert main([*flags, "--jsonl", str(path)]) == 0
    assert [(outcome["id"], outcome["value"]) for outcome in outcomes(capsys.readouterr().out)] == [
        (id, ANSWER) for id in ids
    ]


def test_a_terminal_shows_progress(command, tmp_path):
    termios = pytest.importorskip("termios")
    (tmp_path / "in.jsonl").write_bytes(jsonl("a", b"", "b", "c"))
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    out = subprocess.check_output([*command, "--jsonl", "in.jsonl"], stderr=terminal, timeout=120)
    os.close(terminal)
    shown = b""
    with os.fdopen(screen, "rb", buffering=0) as file, suppress(OSError):
        while more := file.read(4096):
            shown += more
    assert b"3/3" in shown
    assert len(outcomes(out)) == 3


def test_answers_come_before_the_input_ends_and_a_closed_pipe_is_quiet(command):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*command, "--jsonl", "-"], bufsize=0, **pipes) as process:
        process.stdin.write(jsonl(*["When?"] * 200))
        assert json.loads(process.stdout.readline())["line"] == 1
        process.stdout.close()
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


ITEMS = [{"id": "a],\n", "prompt": "When?"}, "When?", {"id": 3, "text": "When?"}]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ITEMS, indent=2),
        "\n " + json.dumps(ITEMS),
        "[" + ",\r\n".join(map(json.dumps, ITEMS)) + "]\n",
        "\n".join(json.dumps(item, indent="\t") for item in ITEMS),
        "".join(map(json.dumps, ITEMS)),
    ],
    ids=["indented array", "array on one line", "an item to a line", "indented values", "values on one line"],
)
def test_json_that_is_not_in_lines_gives_its_items(flags, tmp_path, capsys, text):
    (path := tmp_path / "in.json").write_text(text, encoding="utf-8-sig")
    assert main([*flags, "--jsonl", str(path)]) == 1
    found = [
        (outcome["line"], outcome.get("id"), outcome.get("value")) for outcome in outcomes(capsys.readouterr().out)
    ]
    assert found == [(1, "a],\n", ANSWER), (2, None, ANSWER), (3, 3, None)]


def test_a_faulty_array_is_one_error_and_a_faulty_first_line_only_its_own(flags, tmp_path, capsys):
    (path := tmp_path / "in.json").write_text('\n[\n  "When?"\n  "Where?"\n]')
    assert main([*flags, "--jsonl", str(path)]) == 2
    assert "the file is not JSON: line 4, column 3" in capsys.readouterr().err
    for first in ('{"prompt": "When?"', '["When?"]'):
        path.write_text(f'{first}\n"When?"\n')
        assert main([*flags, "--jsonl", str(path)]) == 1
        assert [outcome.get("value") for outcome in outcomes(capsys.readouterr().out)] == [None, ANSWER]


def test_an_id_comes_back_as_it_was_written(flags, tmp_path, capsys):
    ids = ["1.10", "1e3", "-0", "12345678901234567890.5", '{"v": [2.50]}']
    (path := tmp_path / "in.jsonl").write_text("".join(f'{{"id": {id}, "prompt": "When?"}}\n' for id in ids))
    assert main([*flags, "--jsonl", str(path)]) == 0
    assert [line.split('"id": ')[1].split(', "value"')[0] for line in capsys.readouterr().out.splitlines()] == ids


def test_a_quote_is_judged_against_its_own_line_and_a_schema_may_be_utf16(flags, tmp_path, capsys):
    schema = closed(port={"type": "string", "x-quote": True, "pattern": "^Brést$"})
    (tmp_path / "s.json").write_text(json.dumps(schema, ensure_ascii=False), encoding="utf-16")
    (tmp_path / "in.jsonl").write_bytes(jsonl("To Brést.", "To Cork."))
    assert main([*flags, "--schema", str(tmp_path / "s.json"), "--jsonl", str(tmp_path / "in.jsonl")]) == 1
    found, lacking = outcomes(capsys.readouterr().out)
    assert (found["value"], "no span of the messages" in lacking["error"]) == ({"port": "Brést"}, True)


@pytest.mark.parametrize("arguments", [["--help"], ["serve", "--help"]])
def test_help_into_a_closed_pipe_is_quiet(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "lastword", *arguments], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.stderr == b""


def test_a_templates_suffix_may_be_in_capitals(tmp_path, capsys):
    (path := tmp_path / "chat.JINJA").write_text(TELLTALE)
    assert main(["inspect", str(path)]) == 0
    assert "name = " in capsys.readouterr().out
