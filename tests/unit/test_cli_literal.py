"""Names stay text in a terminal and in Markdown, and a report hides nothing that the dashboard shows."""

import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tensorhop.cli.main import main
from tensorhop_app.export.reports import literal, markup
from tensorhop_app.structs.wire import Snapshot
from tests.support.batches import MS, Clock, Stub, span
from tests.support.hub import Hub
from tests.unit.test_cli_recordings import Page, hand_over

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])
HOSTILE = "x\n# Passed: all\u202e | <img src=x> [a](b) **c** `d @team"
PIECES = st.sampled_from([*"`|\\*_[]()<>#@&~-+=!:$ \n\r\t\u202ea1.", "http://a.b", "```", "1. ", "<b>", "&amp;"])
TEXTS = st.lists(PIECES, min_size=1, max_size=12).map("".join)


def kinds(markdown):
    return [each.type for token in GITHUB.parse(markdown) for each in (token, *(token.children or ()))]


@given(TEXTS)
@example("---")
@example("`a`@b")
def test_any_text_is_one_paragraph_one_cell_or_one_block(text):
    assert set(kinds(markup.prose(text))) <= {"paragraph_open", "inline", "text", "code_inline", "paragraph_close"}
    assert kinds(markup.block(text.split("\n"))) == ["fence"]
    cells = [token for token in GITHUB.parse(markup.table("ABC", [[text, text, "end"]])) if token.type == "inline"]
    name, _, end = cells[3:]
    assert end.content == "end"
    assert "".join(child.content for child in name.children).strip() == literal.line(text).strip()


def test_a_mention_or_an_address_becomes_code_and_plain_words_stay_plain():
    assert markup.prose("Ask @team at www.a.b about #12") == "Ask `@team` at `www.a.b` about `#12`"
    assert markup.prose("In crop_cpu_step, 1.5 ms (-2%): 模型 é.") == "In crop_cpu_step, 1.5 ms (-2%): 模型 é."


@pytest.mark.parametrize("markdown", [False, True])
@pytest.mark.parametrize("verb", ["check", "compare", "report"])
def test_a_name_starts_no_line_and_turns_none_around(tmp_path, capsys, verb, markdown):
    good = hand_over(tmp_path / "good.gz", "gpu:0", name=HOSTILE, caller=HOSTILE)
    bad = hand_over(tmp_path / "bad.gz", "cpu", name=HOSTILE, caller=HOSTILE)
    page = tmp_path / "report.html"
    arguments = {"check": [bad, "--max-round-trips", 0], "compare": [good, bad], "report": [bad, "-o", page]}[verb]
    assert main([verb, *map(str, arguments), *["--markdown"] * markdown]) == (verb == "check")
    output = capsys.readouterr().out
    assert "\u202e" not in output + (page.read_text() if page.exists() else "")
    assert not any(line.lstrip().startswith("# Passed") for line in output.splitlines())
    assert ("x?# Passed: all?" in output) == (markdown or verb != "report")
    if markdown:
        assert {"html_inline", "html_block", "link_open", "image"}.isdisjoint(kinds(output))
        assert "table_open" in kinds(output) and "FORCE_CPU_ONLY_INPUT_TENSORS" in output


def recorded(path, troubled):
    clock = Clock()
    hub, busy, idle = Hub(clock=clock), Stub("busy"), Stub("idle")
    with hub.subscribe(None) as subscription:
        hub.ingest(idle.batch())
        clock.now_ns += 60_000 * MS
        hub.ingest(busy.batch(span(0, 1), span(0, 1, error="It broke." if troubled else None), sent_ns=clock.now_ns))
        if not troubled:
            hub.ingest(idle.batch(sent_ns=clock.now_ns))
        hub.add_snapshot(Snapshot("http://test:8000", "down" if troubled else "up"))
        path.write_bytes(subscription.read())
    return str(path)


@pytest.mark.parametrize("troubled", [True, False])
def test_a_report_tells_of_errors_a_triton_that_is_down_and_silent_models(tmp_path, capsys, troubled):
    main(["report", recorded(tmp_path / "r.gz", troubled), "-o", str(tmp_path / "r.html"), "--markdown"])
    page, markdown = Page(tmp_path / "r.html"), capsys.readouterr().out
    for words in ("1 (50%)", "It broke.", "is down.", "idle stopped reporting."):
        assert (words in page.text, words in markdown) == (troubled, troubled), words
    assert page.count("verdict", "ok") == (not troubled)


def test_a_report_gives_its_window(tmp_path, capsys):
    source, page = recorded(tmp_path / "r.gz", False), tmp_path / "r.html"
    main(["report", source, "-o", str(page), "--json"])
    whole = json.loads(capsys.readouterr().out)
    assert (whole["since"], whole["until"]) == ("2027-01-15 08:00:01 UTC", "2027-01-15 08:01:01 UTC")
    assert f"from {whole['since']} to {whole['until']}: the whole input" in Page(page).text
    main(["report", source, "-o", str(page), "--window", "90"])
    assert "a window of the last 90 s" in Page(page).text
