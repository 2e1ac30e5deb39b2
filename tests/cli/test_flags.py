"""Each of llama-server's options has a fate, and none is misread."""

from pathlib import Path

import pytest
from support.servers import given

from lastword.cli import main
from lastword.cli.credentials import VARIABLES as KEY_VARIABLES
from lastword.cli.flags import manual
from lastword.cli.flags.table import all_flags
from lastword.cli.loading import engine_settings, option_defaults
from lastword.core.errors import SetupError
from lastword.core.request import Options

LINES = Path(__file__).with_name("llama_server_options.txt").read_text().splitlines()
OPTIONS = [line.split() for line in LINES if not line.startswith(("#", "-h "))]
OURS = {spelling: half for flag in all_flags() for half in flag.halves for spelling in half.spellings}
SAMPLES = {
    "bias": "15+1",
    "cache_type": "q8_0",
    "draft_kinds": "none",
    "json_value": "{}",
    "metadata": "a.b=int:1",
    "origins": "*",
    "existing_folder": ".",
    "overrides": "exps=CPU",
    "scaled_adapters": "a.gguf:0.5",
    "schema": "{}",
    "template": "chatml",
}
"""A value for each reader that would not take "1"."""


def sample(flag, file):
    if flag.reads == "choice":
        return flag.value.split("|")[-1]
    return str(file) if flag.reads.endswith("_file") else SAMPLES.get(flag.reads, "1")


def fate(flags, origin, **variables):
    try:
        result = given(flags, **variables)
    except SetupError as error:
        return str(error).replace(origin, "IT", 1)
    assert not result.others
    assert result.values or result.remarks, "it was dropped in silence"
    return result.values, [remark.replace(origin, "IT", 1) for remark in result.remarks]


@pytest.mark.parametrize("option", OPTIONS, ids=lambda option: option[0])
def test_every_option_is_honoured_accepted_or_refused_by_name(option, tmp_path):
    (file := tmp_path / "file").write_text("{}")
    spellings = [word for word in option if word.startswith("-")]
    value = f" '{sample(OURS[spellings[0]], file)}'" * option.count("_")
    for spelling in spellings:
        flag, outcome = OURS[spelling], fate(spelling + value, spelling)
        if flag.refused:
            assert outcome == f"IT: {flag.refused}"
        elif flag.accepted:
            assert outcome == ({}, [f"IT: no effect, because {flag.accepted}"])
        else:
            assert outcome[0], outcome
            assert outcome[1] == []
        if "-" in spelling[2:] and spelling.startswith("--"):
            assert fate("--" + spelling[2:].replace("-", "_") + value, spelling) == outcome
    if (variable := option[-1]).isupper() and variable not in KEY_VARIABLES:
        assert fate("", variable, **{variable: value.strip(" '") or "1"}) == fate(spellings[0] + value, spellings[0])


def test_no_spelling_or_variable_has_two_meanings():
    spellings = [name for flag in all_flags() for half in flag.halves for name in half.spellings]
    variables = [name for flag in all_flags() for name in flag.variables]
    assert (len(set(spellings)), len(set(variables))) == (len(spellings), len(variables))


@pytest.mark.parametrize(
    ("flags", "variables", "values"),
    [
        ("-ts 1,1", {}, {"placement.shares": (1, 1)}),
        ("-c4096 --ctx-size=512", {}, {"engine.context_size": 512}),
        ("-fa -t -1", {}, {"engine.flash_attention": "on", "engine.threads": None}),
        ("--draft-max 16", {}, {"engine.longest_draft": 16}),
        ("-l 5-inf -l 6+1.5", {}, {"presets.logit_bias": ((5, float("-inf")), (6, 1.5))}),
        ("-ot 'blk.1{1,2}.=CPU,x=B'", {}, {"placement.overrides": (("blk.1{1,2}.", "CPU"), ("x", "B"))}),
        ("-a one,two -a three", {}, {"names.aliases": ("one", "two", "three")}),
        ("-c 512", {"LLAMA_ARG_CTX_SIZE": "nonsense"}, {"engine.context_size": 512}),
        ("-a flag", {"LLAMA_ARG_ALIAS": "variable"}, {"names.aliases": ("flag",)}),
        ("--webui", {"LLAMA_ARG_NO_WEBUI": "1"}, {"policy.has_playground": True}),
        ("--no-context-shift", {"LLAMA_ARG_CONTEXT_SHIFT": "1"}, {}),
        ("", {"LLAMA_ARG_NO_MMAP": "1"}, {"loading.mmap": False}),
        ("", {"LLAMA_ARG_KV_OFFLOAD": "false"}, {"engine.offloads_cache": False}),
        ("", {"LLAMA_ARG_CPU_MOE": "0", "LLAMA_ARG_MODEL": ""}, {}),
    ],
)
def test_what_is_read(flags, variables, values):
    assert given(flags, **variables).values == values


@pytest.mark.parametrize(
    ("flags", "mode"),
    [("", "auto"), ("--no-mmap", "none"), ("--mlock", "mmap+mlock"), ("--mlock --no-mmap", "mlock"), ("-dio", "dio")],
)
def test_older_flags_make_a_load_mode(flags, mode):
    assert engine_settings(given(flags)).placement.load_mode == mode


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-tx 1", "-tx: there is no such flag"),
        ("--ctx-sise 1", "--ctx-size"),
        ("-c", "-c: it needs a value"),
        ("-m -c 512", "-m: it needs a value"),
        ("-c many", "-c: 'many' is not a whole number"),
        ("--swa-full=1", "--swa-full: it takes no value"),
        ("--override-kv a=1", "KEY=TYPE:VALUE"),
        ("--chat-template llama2", "--chat-template-file"),
        ("--models-dir absent", "no such folder"),
    ],
)
def test_a_mistake_is_named(flags, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["serve", *flags.split()])
    assert message in capsys.readouterr().err


def test_a_misspelt_variable_gets_a_line():
    [remark] = given("", LLAMA_ARG_CTX_SISE="1").remarks
    assert remark.startswith("LLAMA_ARG_CTX_SISE: no effect")
    assert "LLAMA_ARG_CTX_SIZE" in remark


def test_a_preset_gives_way_to_later_flags():
    values = given("--temp 0.2 --gpt-oss-20b-default -c 4096").values
    assert (values["source.repo"], values["address.port"]) == ("ggml-org/gpt-oss-20b-GGUF", 8013)
    assert (values["request.temperature"], values["engine.context_size"]) == (1, 4096)


def test_every_field_of_a_request_has_a_flag_with_help(capsys):
    flags = "-n 9 -s 3 --temp 0.5 --reasoning-budget 7 --schema-in-prompt off --on-length close --no-cache-prompt"
    said = {"max_tokens": 9, "seed": 3, "temperature": 0.5, "reasoning_budget_tokens": 7, "schema_in_prompt": False}
    said |= {"on_length": "close", "on_conflict": "nearest", "cache_prompt": False, "chat_template_kwargs": {"a": 1}}
    flags += " --on-conflict nearest"
    assert option_defaults(given("")) == {}
    assert option_defaults(given(f"""{flags} --chat-template-kwargs '{{"a": 1}}' """)) == said
    with pytest.raises(SystemExit):
        main(["serve", "--help"])
    shown = "".join(capsys.readouterr().out.split())
    for name, field in Options.model_fields.items():
        assert "--" + name.replace("_", "-") in shown
        assert field.description.replace(" ", "") in shown


def test_the_manual_is_made_from_the_table():
    assert (Path(__file__).parents[2] / "docs" / "flag-reference.md").read_text() == manual.page()
