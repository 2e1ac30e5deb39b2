"""The page as a user meets it. The tests are in one file so that one worker runs them, and each browser starts once."""

import base64
import json
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from engines.remote.double import Double
from engines.remote.remotes import relaying
from engines.remote.weights import Weights
from huggingface_hub import snapshot_download
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select
from support.ggufs import random_model, scripted
from support.pondering_models import answering, pondering
from support.projectors import noise, random_projector, saved, showing
from support.servers import SMALL_MODEL, closed, launched, serving_with, tool

TIDE = closed(port={"enum": ["Brest", "Cork"]})
MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>&amp;'
GIVE_FILES = """
    const [type, files, texts] = arguments, transfer = new DataTransfer();
    for (const [name, bytes] of files) transfer.items.add(new File([Uint8Array.from(bytes)], name));
    for (const [format, text] of Object.entries(texts)) transfer.setData(format, text);
    // Firefox empties the clipboard of an event that a script has made.
    const event = new Event(type, { bubbles: true, cancelable: true });
    event[type === "paste" ? "clipboardData" : "dataTransfer"] = transfer;
    return !document.getElementById("prompt").dispatchEvent(event);
"""
ADD_FIELDS = """
    const [fields] = arguments, fetch = window.fetch;
    window.fetch = async (url, options) => {
        const text = await (await fetch(url, options)).text();
        if (!options.body) return Response.json({ ...JSON.parse(text), confidence: fields !== null });
        const withFields = (line) => {
            const chunk = JSON.parse(line);
            chunk.lastword.fields = fields;
            return JSON.stringify(chunk);
        };
        return new Response(text.replace(/{.*"timings".*}/, withFields));
    };
"""


def give(page, event, files, texts=None):
    """Drop or paste files. Returns whether the page took the event for itself."""
    return page.script(GIVE_FILES, event, [(name, list(data)) for name, data in files.items()], texts or {})


def report_fields(page, fields):
    """Put chosen numbers into the server's replies. `None` stands for an engine that has no confidence."""
    page.script(ADD_FIELDS, fields and [{"choice": 0, "overruled": False, "closed": False} | field for field in fields])


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeing")
    model, projector = random_model(folder, "qwen35", "qwen3.5"), random_projector(folder, "qwen35")
    with serving_with(f"-m {model} --mmproj {projector} -c 2048") as server:
        yield server


@pytest.fixture(scope="module", params=["local", "remote"])
def engine(request, small_model):
    """A server with a trained model, on the embedded engine or behind a double of vLLM."""
    if request.param == "local":
        yield request.getfixturevalue("trained")
        return
    repository = snapshot_download(SMALL_MODEL, allow_patterns=["*.json"])
    with (
        closing(Weights(small_model, Path(repository))) as weights,
        closing(Double("vllm", weights)) as double,
        relaying(double, repository) as server,
    ):
        yield server


def choose(page, example):
    page.click(f"#examples button:nth-of-type({page.texts('#examples button').index(example) + 1})")


class TestEitherEngine:
    def test_a_quote_without_confidence_has_no_odds(self, engine, visit):
        page = visit(engine)
        page.script("document.getElementById('confidence').click()")
        page.fill("#prompt", "Extract the city as JSON: We moved to Lisbon.")
        assert page.run("schema", closed(city={"type": "string", "x-quote": True})) == "Valid"
        assert "confidence" not in page.requests()[-1]
        quote = json.loads(page.text("#answer"))["city"]
        assert page.texts("#quotes mark") == [quote]
        assert json.dumps(quote) in page.texts(".unrated")
        assert (page.texts("[data-p], .doubtful"), "%" in page.text("#remarks")) == ([], False)

    def test_an_unfinished_value_is_cut_and_a_shortened_one_is_closed(self, engine, visit):
        page = visit(engine)
        choose(page, "Quote")
        page.fill("#max_tokens", "17")
        page.fill("#on_length", "cut")
        assert page.run() == "Cut"
        assert page.texts("#remarks dt")[-1] == "/fault"
        assert "Cut: the reply ended inside this value." in page.texts("#remarks dd")
        assert "Closed" not in page.text("#card")
        page.fill("#on_length", "close")
        assert page.run() == "Closed early"
        assert "Cut" not in page.text("#card")

    def test_a_fault_has_one_cause_and_its_character_is_selected(self, engine, visit):
        page = visit(engine)
        for kind, before, place, after, cause in [
            ("regex", "", "$", r"\d+", r"write \$ for a dollar sign"),
            ("regex", "", "/", "^[a-z]{3}$/", "a slash is matched as text"),
            ("regex", "", "r", r'"^\d{4}$"', "a string's prefix is matched as text"),
            ("regex", r"^\d{3}$", " ", "", "a space follows the pattern's end"),
            ("regex", "\n😀", "^", "a", "start of the text"),
            ("regex", "", "\\", r"b\d{4}\b", "word boundaries cannot"),
            ("grammar", "root ::= num\nnum ::= [", "9", "-0]+", "the range 9-0 is out of order"),
            ("schema", "{", "'properties'", ": {}, 'type': 'object'}", "json.dumps"),
            ("schema", '{"default": ', "None", "}", "json.dumps"),
            ("schema", "", "print", "(Person.model_json_schema())", "json.dumps"),
        ]:
            assert page.run(kind, before + place + after) == "Refused"
            assert page.selected() == (len(before), place)
            assert cause in page.text("#cause")

    def test_what_was_probably_meant_otherwise_gets_a_note(self, engine, visit):
        page = visit(engine)
        page.fill("#prompt", "Go.")
        assert page.run("regex", "[[:digit:]]{3}") == "Valid"
        assert page.text("#notes").startswith("the POSIX class [:digit:] is read as single characters at position 1")
        assert (page.run("grammar", 'root ::= "a"\nroot ::= "b"'), page.text("#answer")) == ("Valid", "b")
        assert page.text("#notes").startswith("the rule 'root' is defined again at line 2")

    def test_an_example_clears_the_warning_that_the_model_cannot_see(self, engine, visit):
        page = visit(engine)
        give(page, "drop", {"a.png": saved(noise(0, (8, 8)))})
        page.wait_for("#image-note", "This model cannot see images.")
        choose(page, "Classify")
        assert not page.text("#image-note")


class TestReplies:
    def test_reasoning_and_answer_are_shown_apart_and_tinted(self, puppet, thinks, visit):
        page = visit(puppet("qwen3", thinks))
        assert page.run("schema", TIDE) == "Valid"
        assert page.text("#reasoning").strip() == "High water is soon."
        assert page.text("#answer") == '{"port": "Brest"}'
        assert "port" in "".join(page.texts("#answer .forced"))
        assert "High water" in page.texts("#reasoning .sampled")
        assert int(page.text("#forced")) >= len(page.texts("#answer .forced"))
        assert "Tokens a second" in page.find("#figures").text
        assert (page.run("grammar", 'root ::= "ebb"'), page.text("#answer")) == ("Valid", "ebb")
        assert page.run("tools", [tool("tide", port={"const": "Cork"})]) == "Valid"
        assert (page.text("#answer .call"), page.text("#answer")) == ("tide", 'tide{"port": "Cork"}')

    def test_every_example_is_valid_with_a_trained_model(self, trained, visit):
        page = visit(trained)
        names = page.texts("#examples button")
        assert len(names) > 3
        for number, name in enumerate(names, 1):
            page.click(f"#examples button:nth-of-type({number})")
            assert page.run() == "Valid", (name, page.text("#detail"), page.text("#cause"))

    def test_markup_from_the_model_or_in_an_error_stays_text(self, puppet, visit):
        page = visit(puppet("qwen3", ["<think>", f"Hm {MARKUP}", "</think>", MARKUP]))
        assert page.run("none") == "Finished"
        assert (page.text("#reasoning"), page.text("#answer")) == (f"Hm {MARKUP}", MARKUP)
        assert page.run("schema", {"const": "<b>1</b>", "format": "<i>2</i>"}) == "Valid"
        assert "<i>2</i>" in page.text("#notes")
        assert page.run("schema", {"type": "<i>3</i>"}) == "Refused"
        assert "<i>3</i>" in page.text("#excerpt")
        assert not page.texts("main :is(img, script, i)")

    def test_a_reply_is_marked_once_its_request_has_changed(self, pausing, visit):
        server, resume = pausing
        page = visit(server)
        page.start("schema", TIDE)
        page.wait_for("#reasoning", "High water")
        assert not page.shows("#stale")
        page.click("#examples button")
        assert page.shows("#stale")
        resume.set()
        assert (page.verdict(), page.shows("#stale")) == ("Valid", True)
        page.click("#restore")
        assert not page.shows("#stale")
        for field in ("#source", "#prompt", "#system", "#max_tokens"):
            before = page.value(field)
            page.fill(field, "7")
            assert page.shows("#stale"), field
            page.fill(field, before)
        page.constrain("none")
        assert (page.shows("#stale"), page.run(), page.shows("#stale")) == (True, "Finished", False)


class TestStatus:
    def test_a_shortened_answer_is_never_called_valid_and_the_cause_is_named(self, puppet, visit):
        page = visit(puppet("plain", ['"'], habit="la", context_size=256))
        page.fill("#prompt", "Go.")
        page.fill("#max_tokens", "20")
        assert page.run("schema", {"type": "string"}) == "Cut"
        assert page.text("#detail") == "The token limit came before the answer's end."
        page.fill("#on_length", "close")
        assert page.run() == "Closed early"
        assert json.loads(page.text("#answer")).startswith("lala")
        page.fill("#max_tokens", "1")
        assert page.run("schema", TIDE) == "Refused"
        assert page.text("#detail").startswith("Token limit: the shortest valid answer takes")

        page.fill("#prompt", "#" * 200)
        for limit in ("2048", ""):
            page.fill("#max_tokens", limit)
            assert page.run("schema", {"type": "string"}) == "Closed early"
            assert page.text("#detail").startswith("The context filled up, so")
        assert (page.run("none"), page.text("#detail")) == ("Cut", "The context filled up before the answer's end.")
        page.fill("#prompt", "#" * 300)
        assert page.run() == "Refused"
        assert page.text("#detail").endswith(" tokens, and the context holds 256.")

    def test_a_loop_is_not_blamed_on_the_limit(self, puppet, visit):
        page = visit(puppet("plain", ['"'], habit="la"))
        assert page.run("schema", {"type": "string"}) == "Cut"
        assert page.text("#detail") == "The model began to repeat itself before the answer's end."

    def test_the_place_where_the_answer_settled_is_marked(self, serve, tmp_path, visit):
        page = visit(serve(pondering(tmp_path, "llama", answering('{"port": "', "Brest", '"}'))))
        page.fill("#thinking", "settled")
        assert (page.run("schema", TIDE), page.text("#answer")) == ("Valid", '{"port": "Brest"}')
        assert "settled here" in page.text("#reasoning > #settled:last-child")
        page.fill("#thinking", "on")
        assert (page.run(), page.texts("#settled")) == ("Valid", [])

    def test_reasoning_is_told_apart_whatever_the_servers_defaults(self, puppet, thinks, visit):
        page = visit(puppet("qwen3", thinks, defaults={"reasoning_format": "none", "max_tokens": 3}))
        assert page.run("schema", TIDE) == "Valid"
        assert (page.text("#reasoning").strip(), page.text("#answer")) == ("High water is soon.", '{"port": "Brest"}')
        page.fill("#max_tokens", "")
        assert page.run("none") == "Cut"
        assert page.text("#detail") == "The server's token limit came during the reasoning, so there is no answer."
        page.fill("#max_tokens", "1")
        assert (page.run(), page.text("#detail")) == ("Cut", "The token limit came before the answer began.")
        assert page.find("#reasoning").get_attribute("data-empty") == "There is none."

    def test_a_note_is_in_the_forms_words(self, puppet, visit):
        page = visit(puppet("plain", ['{"port": "', "Paris", '"}']))
        assert page.run("schema", TIDE) == "Valid"
        assert "the constraint overruled the model at #/port" in page.texts("#notes li")

    def test_the_header_follows_the_server(self, puppet, visit, monkeypatch):
        page = visit(server := puppet("plain", ["a"]))
        assert page.text("#model").startswith("scripted-plain")
        monkeypatch.setattr(server.service, "name", "second")
        assert (page.run("none"), page.text("#model")) == ("Finished", "second · 4,096 tokens of context")
        monkeypatch.setattr(server.service, "name", "third")
        page.script("dispatchEvent(new Event('focus'))")
        page.wait_for("#model", "third")

    def test_a_killed_server_is_said_to_have_gone(self, visit, tmp_path):
        with launched(f"-m {scripted(tmp_path, 'plain', ['a'])} -c 512") as server:
            page = visit(server)
            # The server is killed while the page reads a reply that only this test can end.
            page.script("""
                const fetch = window.fetch;
                const stream = new ReadableStream({ start: (controller) => (window.reply = controller) });
                window.fetch = (url, options) => {
                    if (!options.body) return fetch(url, options);
                    window.fetch = fetch;
                    window.isReading = true;
                    return Promise.resolve(new Response(stream));
                };
            """)
            page.start("none")
            page.wait(lambda: page.script("return window.isReading"))
        page.script("reply.error(new TypeError('network error'))")
        assert (page.verdict(), page.text("#detail")) == ("Failed", "The server went away.")
        assert (page.run(), page.text("#detail")) == ("Failed", "The server went away.")
        assert page.text("#model") == "The server went away."


class TestFaults:
    def test_the_servers_error_is_shown_at_its_place(self, puppet, thinks, visit):
        page = visit(puppet("qwen3", thinks))
        odd = closed(**{"a": {"pattern": "x"}, 'a: "/~}': {"anyOf": [{}, {"pattern": "(b"}]}})
        for kind, source, place in [
            ("schema", odd, '"(b"'),
            ("schema", '{"title": "😀😀", "minimum": "low"}', '"low"'),
            ("schema", '{"properties": {"😀 %": {"maximum": "high"}}}', '"high"'),
            ("tools", [tool("fine"), tool("tide", port={"minimum": "low"})], '"low"'),
            ("tools", [{"function": {"name": 5}}], "5"),
            ("grammar", 'root ::= "😀" word\nword ::= "😀😀" % "b"', "%"),
            ("grammar", 'root ::= "😀" 😎', "😎"),
            ("regex", "😀😀ab)c", ")"),
            ("regex", "\n😀a)b\n", ")"),
        ]:
            assert page.run(kind, source) == "Refused"
            assert (page.selected()[1], page.text("#excerpt mark")) == (place, place), page.text("#cause")
            assert not page.text("#cause").startswith(("response_format", "tools", "grammar", "regex"))
        for kind, source in [("schema", "null"), ("grammar", " "), ("regex", "\n"), ("tools", "{}"), ("tools", "[]")]:
            assert page.run(kind, source) == "Refused"
        assert (page.run("schema", TIDE), page.shows("#problem")) == ("Valid", False)

    def test_what_is_not_json_gets_a_cause_and_a_place(self, puppet, visit):
        page = visit(puppet("plain", ["a"]))
        for before, place, after, cause in [
            ('{"required": ["😀", "paid"', ",", "]}", "no comma before ]"),
            ('{"a": 1', ",", "\n}", "no comma before }"),
            ('{"a": ', "False", "}", "spells this false"),
            ('{"😀":\n ', "None", "}", "spells this null"),
            ("{", "'type'", ": 1}", "not single ones"),
            ('{"type": ', "“object”", "}", "not curly ones"),
            ("{", "type", ": 1}", "A key in double quotes"),
            ('{"a": 1 ', "//", " one\n}", "no comments"),
            ('{"a": 1\n', '"b"', ": 2}", "A comma or }"),
            ('{"a" ', "=", " 1}", "A colon"),
            ('{"pattern": "😀\\\\', "\\d", '"}', "Write \\\\d"),
            ('{"a": "', "\t", '"}', "as \\t"),
            ('{"a": ', '"b}', "\n", "no closing quote"),
            ('{"a": ', "[", "1, {}", "never closed"),
            ('{"a": ', "01", "}", "A JSON value"),
            ('{"a":', "\xa0", "1}", "invisible"),
            ("", "```", "json\n{}\n```", "no backticks"),
            ("{}", "}", "", "has ended"),
        ]:
            assert page.run("schema", before + place + after) == "Refused"
            assert page.selected() == (len(before), place)
            assert cause in page.text("#cause")
        assert not page.requests()
        assert page.run("schema", r'{"enum": [-1.5e+3, "\u00e9\\d\/ // “it’s”", true, null, [], {}]}') == "Valid"

    def test_line_breaks_around_a_regex_do_not_count(self, puppet, visit):
        page = visit(puppet("plain", ["a"]))
        for source, answer in [("^ebb$\n", "ebb"), ("\n^ebb$\n \n", "ebb"), ("ebb \n", "ebb "), ("a\\n", "a\n")]:
            assert (page.run("regex", source), page.text("#answer")) == ("Valid", answer)


class TestForm:
    def test_a_setting_is_sent_only_once_it_is_set(self, puppet, visit):
        page = visit(puppet("plain", ["a"]))
        assert page.run("schema", TIDE) == "Valid"
        assert not page.requests()[-1].keys() & {"temperature", "on_conflict"}
        page.fill("#temperature", "0")
        page.fill("#on_conflict", "nearest")
        assert page.run() == "Valid"
        assert page.requests()[-1].items() >= {"temperature": 0, "on_conflict": "nearest"}.items()

    def test_a_draft_outlives_examples_a_reload_and_another_page(self, puppet, visit):
        page = visit(server := puppet("plain", ["a"]))
        page.click("#examples button:last-of-type")
        assert not page.shows("#restore")
        page.fill("#prompt", "Mine.")
        page.fill("#system", "Be brief.")
        page.fill("#key", "secret")
        page.constrain("schema", "{unfinished")
        page.constrain("regex", "a+")

        def draft():
            return [page.value(field) for field in ("#prompt", "#system", "[name=kind]:checked", "#source")]

        mine = ["Mine.", "Be brief.", "regex", "a+"]
        page.driver.refresh()
        assert draft() == mine
        assert "secret" not in page.script("return JSON.stringify([sessionStorage, localStorage])")
        page.driver.get(f"{server.url}/playground/icon.svg")
        page.driver.back()
        page.wait_for_model()
        assert draft() == mine

        page.click("#examples button")
        page.fill("#prompt", "Mine too.")
        page.click("#examples button:last-of-type")
        page.click("#examples button")
        page.driver.refresh()
        page.wait_for_model()
        page.click("#restore")
        assert page.value("#prompt") == "Mine too."
        page.click("#restore")
        assert draft() == mine
        page.constrain("schema")
        assert page.value("#source") == "{unfinished"

    def test_text_shows_as_it_comes_and_the_keyboard_runs_and_stops(self, pausing, visit):
        server, resume = pausing
        page = visit(server)
        page.click("#prompt")
        page.press(Keys.TAB)
        page.press(Keys.RIGHT)
        assert page.value("[name=kind]:checked") == "grammar"
        page.press(Keys.CONTROL, Keys.ENTER)
        page.wait_for("#reasoning", "High water")
        assert (page.text("#verdict"), page.text("#answer")) == ("Running", "")
        page.press(Keys.ESCAPE)
        assert page.verdict() == "Stopped"
        resume.set()
        page.constrain("none")
        page.press(Keys.CONTROL, Keys.ENTER)
        page.wait_for("#verdict", "Finished")

    def test_a_double_click_runs_once_and_stop_stays_in_view(self, pausing, visit):
        page = visit(pausing[0])
        page.click("#settings summary")
        # On a busy machine, a driver's two clicks can be too far apart to count as a double click.
        click = "arguments[0].dispatchEvent(new MouseEvent('click', {detail: arguments[1], cancelable: true}))"
        for count in (1, 2):
            page.script(click, page.find("#run"), count)
        page.wait(lambda: "High water" in page.text("#reasoning") or page.text("#verdict") == "Stopped")
        assert (page.text("#verdict"), page.text("#run"), len(page.requests())) == ("Running", "Stop", 1)
        assert page.has_in_view("#run")
        assert page.has_in_view("#status")
        page.start()
        assert page.verdict() == "Stopped"
        for source in ('{"type": "object",}', '{"type": "thing"}'):
            page.script("scrollTo(0, 0)")
            assert page.run("schema", source) == "Refused"
            assert page.has_in_view("#problem")
            assert page.has_in_view("#run")

    def test_the_key_is_asked_for_and_the_curl_command_gets_the_same_answer(self, puppet, thinks, visit):
        page = visit(puppet("qwen3", thinks, app_options={"api_keys": ["sésame"]}))
        exact = '{"const": ["it\'s $HOME `id` \\\\", 9007199254740993]}'
        assert (page.run("schema", exact), page.text("#detail")) == ("Refused", "This server needs its API key.")
        assert page.driver.switch_to.active_element == page.find("#key")
        page.press("sésame", Keys.ENTER)
        page.wait_for("#verdict", "Valid")
        page.wait_for("#model", "scripted-qwen3")
        assert json.loads(page.text("#answer")) == json.loads(exact)["const"]
        assert "sésame" not in page.text("#curl")
        assert page.run_curl(LLAMA_API_KEY="sésame")["choices"][0]["message"]["content"] == page.text("#answer")

    def test_it_fits_a_narrow_screen(self, puppet, visit):
        page = visit(puppet("plain", ["long" * 30]))
        page.resize(320, 600)
        page.click("#settings summary")
        page.click("#as-curl summary")
        assert page.run("none") == "Finished"
        assert page.script("return document.documentElement.scrollWidth - document.documentElement.clientWidth") == 0
        assert page.has_in_view("#answer")
        assert page.has_in_view("#run")

    @pytest.mark.parametrize("driver", ["chromium"], indirect=True)
    def test_it_has_a_dark_look(self, puppet, visit):
        page, colours = visit(puppet("plain", ["a"])), set()
        for scheme in ("dark", "light"):
            features = [{"name": "prefers-color-scheme", "value": scheme}]
            page.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
            colours.add(page.find("body").value_of_css_property("background-color"))
        assert len(colours) == 2


class TestImages:
    def test_chosen_dropped_and_pasted_files_go_as_they_are_before_the_text(self, seeing, visit, tmp_path):
        page = visit(seeing)
        assert page.shows("#add-images")
        chosen = {"it's.jpg": saved(noise(0), "JPEG"), "scan.tiff": saved(noise(1), "TIFF"), "no.png": saved(noise(2))}
        for name, data in chosen.items():
            (tmp_path / name).write_bytes(data)
        page.find("#files").send_keys("\n".join(str(tmp_path / name) for name in chosen))
        page.wait_for("#images", "no.png")
        dropped, pasted = saved(noise(3, (32, 32))), saved(noise(4, (32, 32)))
        assert give(page, "drop", {"image.png": dropped})
        assert give(page, "paste", {"image.png": pasted})
        assert not give(page, "paste", {"cells.png": pasted}, {"text/plain": "1", "text/html": "<td>1"})
        page.wait_for("#images", "image-2.png")
        page.click("[aria-label='Remove no.png']")
        assert page.texts("#images .name") == ["it's.jpg", "scan.tiff", "image.png", "image-2.png"]
        assert page.texts("#images .thumbnail") == ["", "No preview", "", ""]
        assert page.script(
            "return document.querySelector('canvas').getContext('2d').getImageData(64, 64, 1, 1).data[3]"
        )

        page.fill("#prompt", "What?")
        assert page.run("regex", "yes|no") == "Valid"
        *images, text = page.requests()[-1]["messages"][0]["content"]
        sent = [base64.b64decode(image["image_url"]["url"].partition(";base64,")[2]) for image in images]
        assert sent == [chosen["it's.jpg"], chosen["scan.tiff"], dropped, pasted]
        assert text == {"type": "text", "text": "What?"}
        page.click("#images button")
        assert page.shows("#stale")
        page.fill("#prompt", "")
        assert page.run() == "Valid"
        assert [part["type"] for part in page.requests()[-1]["messages"][0]["content"]] == ["image_url"] * 3

    def test_the_curl_command_reads_a_large_image_from_its_file(self, seeing, visit, tmp_path):
        page, picture = visit(seeing), noise(0, (320, 320))
        (path := tmp_path / "it's $large.png").write_bytes(saved(picture))
        page.find("#files").send_keys(str(path))
        page.wait_for("#images", path.name)
        page.fill("#prompt", "What's 100%s?")
        page.constrain("regex", "yes|no")
        assert len(page.text("#curl")) < 1000
        expected = seeing.create(showing(picture, "What's 100%s?"), regex="yes|no").usage.prompt_tokens
        assert page.run_curl(tmp_path)["usage"]["prompt_tokens"] == expected

    def test_an_example_sets_the_images_aside_with_the_draft(self, seeing, visit):
        page = visit(seeing)
        give(page, "drop", {"empty.png": b"", "a.png": saved(noise(0, (32, 32)))})
        page.wait_for("#images", "a.png")
        assert page.text("#image-note")
        choose(page, "Find a date")
        assert (page.texts("#images li"), page.text("#image-note"), "a.png" in page.text("#curl")) == ([], "", False)
        assert page.run() == "Valid"
        assert isinstance(page.requests()[-1]["messages"][0]["content"], str)
        page.click("#restore")
        assert (page.texts("#images .name"), "a.png" in page.text("#curl")) == (["a.png"], True)
        assert "base64" not in page.script("return JSON.stringify(sessionStorage)")
        page.click("#images button")
        assert not page.texts("#images li")

    def test_the_curl_command_names_only_files_that_exist(self, seeing, visit, tmp_path):
        page = visit(seeing)
        twice, one, other, pasted = (saved(noise(seed, (32, 32))) for seed in range(4))
        (tmp_path / "twice.png").write_bytes(twice)
        (tmp_path / "a.png").write_bytes(other)
        for files in ({"twice.png": twice, "a.png": one}, {"twice.png": twice, "a.png": other}):
            give(page, "drop", files)
        give(page, "paste", {"image.png": pasted})
        page.wait_for("#images", "image.png")
        page.constrain("regex", "yes|no")
        assert page.text("#curl").count("< 'twice.png'") == 2
        body = subprocess.check_output(page.text("#curl").partition(" | curl ")[0], shell=True, cwd=tmp_path)
        *images, _ = json.loads(body)["messages"][0]["content"]
        sent = [base64.b64decode(image["image_url"]["url"].partition(";base64,")[2]) for image in images]
        assert sent == [twice, one, twice, other, pasted]
        assert page.run_curl(tmp_path)["choices"][0]["message"]["content"] in ("yes", "no")

    def test_a_bad_file_is_named(self, seeing, visit):
        page = visit(seeing)
        page.fill("#system", "Be brief.")
        give(page, "drop", {"empty.png": b"", "fine.png": saved(noise(0, (32, 32))), f"{MARKUP}.png": b"text"})
        assert page.run("none") == "Refused"
        assert page.text("#detail").startswith(f"{MARKUP}.png: it is no JPEG")
        assert page.text("#image-note").startswith("empty.png is empty")

    @pytest.mark.parametrize("event", ["drop", "paste"])
    def test_a_model_that_cannot_see_is_said_to(self, puppet, visit, event):
        page = visit(puppet("plain", ["a"]))
        assert give(page, event, {"a.png": saved(noise(0, (8, 8)))})
        page.wait_for("#image-note", "This model cannot see images.")
        assert (page.shows("#add-images"), page.texts("#images li")) == (False, [])


class TestEvidence:
    def test_the_servers_own_quote_and_odds_are_shown(self, puppet, visit):
        page = visit(puppet("plain", ['{"said": "', "High water", '", "port": "', "Brest", '"}']))
        page.fill("#system", "Be brief.")
        page.fill("#prompt", "😀😀 High water is soon.")
        schema = closed(said={"type": "string", "x-quote": True}, port={"enum": ["Brest", "Cork"]})
        assert page.run("schema", schema) == "Valid"
        said = json.loads(page.text("#answer"))["said"]
        assert page.texts(".field") == [json.dumps(said, ensure_ascii=False), '"Brest"']
        assert page.texts("#quotes mark") == [said]
        assert '"Cork"' in page.text("#remarks")

    def test_values_are_tinted_and_quotes_are_marked(self, puppet, visit):
        page = visit(puppet("plain", ["a"]))
        odds = [{"value": "<i>x</i>", "p": 0.7}, {"value": False, "p": 0.3}]
        report_fields(
            page,
            [
                {"pointer": "/a~1b/0", "p": 0.999, "source": {"message": 1, "start": 3, "end": 13}},
                {"pointer": "/a~1b/1", "p": 0.93, "source": {"message": 1, "start": 8, "end": 18}},
                {"pointer": "/kind", "p": 0.7, "alternatives": odds},
                {"pointer": "/n", "p": 0.002, "overruled": True, "closed": True},
            ],
        )
        answer = {"a/b": ["High water", "water <i>!"], "kind": "<i>x</i>", "n": 9007199254740993}
        page.fill("#system", "Be brief.")
        page.fill("#prompt", "😀😀 High water <i>! Go.")
        assert page.run("schema", {"const": answer}) == "Valid"
        assert page.find("#judged").text == json.dumps(answer)
        assert [page.texts(f".{level}") for level in ("sure", "unsure", "overruled")] == [
            ['"High water"', '"water <i>!"'],
            ['"<i>x</i>"'],
            ["9007199254740993"],
        ]
        assert page.texts("#remarks dt")[2:] == ["/kind 70%", "/n <1%"]
        assert [text.partition(":")[0] for text in page.texts("#remarks dd")[2:]] == [
            '"<i>x</i>" 70%, false 30%',
            "Overruled",
            "Closed",
        ]
        assert page.find("#quotes").text == page.value("#prompt")
        assert page.texts("#quotes mark") == ["High ", "water", " <i>!"]
        assert not page.texts("main i")

        page.script("document.getElementById('judged').focus()")
        for quote, number in [("High water", ">99%"), ("water <i>!", "93%"), ("", "70%")]:
            page.press(Keys.TAB)
            assert f"{number} sure" in page.driver.switch_to.active_element.accessible_name
            assert "".join(page.texts("#quotes .current")) == quote
        page.click("#by-token")
        assert (page.shows("#answer"), page.shows("#judged")) == (True, False)

    def test_what_the_model_wrote_is_shown_and_only_an_overruled_value_warns(self, puppet, visit):
        page = visit(puppet("plain", ["a"]))
        report_fields(
            page,
            [
                {"pointer": "/total", "wanted": "1,250"},
                {"pointer": "/hours", "wanted": MARKUP, "overruled": True},
                {"pointer": "/day", "wanted": "1 May 2026", "p": 0.95},
                {"pointer": "/age", "wanted": "150", "p": 0.95, "overruled": True},
                {"pointer": "/note", "wanted": ""},
            ],
        )
        answer = {"total": 1250, "day": "2026-05-01", "age": 120}
        assert page.run("schema", {"const": answer}) == "Valid"
        assert page.find("#judged").text == json.dumps(answer)
        looks = [page.texts(f".{look}") for look in ("unrated", "sure", "overruled", "doubtful")]
        assert looks == [["1250"], ['"2026-05-01"'], ["120"], []]
        assert page.texts("#remarks dt") == ["/total", "/hours", "/day 95%", "/age 95%", "/note"]
        total, hours, _, _, note = page.texts("#remarks div")
        assert total == "/totalThe model wrote “1,250”."
        assert all(part in hours for part in (MARKUP, "Overruled", "Left out"))
        assert note == "/noteThe model wrote an empty text.Left out of the answer."
        assert page.find(".unrated").accessible_name.split() == ["/total:", "1250", "The", "model", "wrote", "“1,250”."]
        assert not page.texts("main img")

        report_fields(page, [{"pointer": "/age", "wanted": "150", "overruled": True}])
        assert (page.run(), page.texts(".overruled"), page.texts("[data-p]")) == ("Valid", ["120"], [])
        assert "NaN" not in page.find("#card").get_property("innerHTML")

    def test_arguments_are_tinted_and_the_next_run_starts_clean(self, puppet, visit):
        page = visit(puppet("qwen3", ["a"]))
        report_fields(page, [{"call": 0, "pointer": "/port", "p": 0.5, "closed": True}])
        assert page.run("tools", [tool("tide", port={"const": "Cork"})]) == "Valid"
        assert (page.text(".doubtful"), page.text("#remarks dt")) == ('"Cork"', "tide /port 50%")
        assert page.run("schema", "{,") == "Refused"
        assert (page.texts(".field, #remarks dt"), page.shows("#tints"), page.shows("#answer")) == ([], False, True)

    def test_it_is_asked_for_only_where_it_can_be_had(self, puppet, visit):
        page = visit(puppet("plain", ["a"]))

        def asks(kind, source):
            assert page.run(kind, source) == "Valid"
            return "confidence" in page.requests()[-1]

        report_fields(page, [])
        assert (asks("schema", TIDE), asks("regex", "a")) == (True, False)
        page.click("#settings summary")
        page.click("#confidence")
        assert not asks("schema", TIDE)
        page.click("#confidence")
        report_fields(page, None)
        assert (asks("schema", TIDE), page.find("#confidence").is_enabled()) == (False, False)


def test_a_routers_model_is_chosen_from_a_menu_and_loaded_by_the_first_run(visit, tmp_path):
    (folder := tmp_path / "models").mkdir()
    for port in ("Brest", "Cork"):
        (folder / f"{port} & co.gguf").symlink_to(scripted(tmp_path, "plain", ['{"', "port", '": "', port, '"}']))
    with launched(f"--models-dir {folder} -c 2048", LLAMA_CACHE=str(tmp_path / "cache")) as router:
        page = visit(router)
        assert (page.texts("#chosen option"), page.text("#model")) == (["Brest & co", "Cork & co"], "Not loaded yet")
        Select(page.find("#chosen")).select_by_value("Cork & co")
        assert page.run("schema", TIDE) == "Valid"
        assert json.loads(page.text("#answer")) == {"port": "Cork"}
        assert page.text("#model") == "2,048 tokens of context"
        assert '"model": "Cork & co"' in page.text("#curl")
        assert "Brest" not in router.log
