import argparse
import dataclasses
import importlib
import re
import socket
from pathlib import Path

import pytest

from tensorhop import __version__
from tensorhop.cli.main import VERBS, main
from tensorhop_app.cli import serving
from tensorhop_app.settings import Settings
from tests.support.command import closed_url, tensorhop

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("", "required: VERB"),
        ("chekc", "invalid choice"),
        ("check --max-roundtrips 0", "--max-roundtrips"),
        ("check --max-round 0", "--max-round"),
        ("check", "No limit is set"),
        ("check --max-round-trips nan", "is not an amount"),
        ("check --max-copy-time 5", '"1.5 ms"'),
        ("check --max-round-trips 0 --window 0", "not a number of seconds"),
        ("check --max-round-trips 0 --window 2w", "may end in s, m, h or d"),
        ("report --window 1e9d", "not a number of seconds"),
        ("record --seconds 2h", "up to 3,600"),
        ("check --max-round-trips 0 absent.jsonl.gz", "There is no file absent.jsonl.gz"),
        ("check --max-round-trips 0 --seconds 1 file.jsonl.gz", "--seconds watches a live service"),
        ("check --budget absent.toml", "absent.toml cannot be read"),
        ("check --max-round-trips 0", "No service answers"),
        ("record -o absent/file.gz", "absent/file.gz cannot be written"),
        ("record -o .", "not an ordinary file"),
        ("record localhost:1", "is not a service's address"),
        ("report a.gz -o ./a.gz", "named twice"),
        ("compare a b --before-ago 5", "--window"),
        ("open absent.jsonl.gz", "absent.jsonl.gz"),
        ("run", "Name a server"),
        ("run -- no-such-tritonserver", "There is no program no-such-tritonserver"),
        ("run --model-repository absent", "absent is not a folder"),
        ("run --model-repository . -- tritonserver", "only flags may follow"),
        ("serve --port 70000", "There is no port 70000"),
    ],
)
def test_a_wrong_command_gets_one_line_and_a_status_of_its_own(command, words, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TENSORHOP_URL", closed_url())
    monkeypatch.setattr("signal.signal", lambda *_: None)
    try:
        status = main(command.split())
    except SystemExit as exit_request:
        status = exit_request.code
    [line] = capsys.readouterr().err.splitlines()
    assert status == 3
    assert words in line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("verb", ["serve", "demo"])
def test_a_port_in_use_gets_one_sentence(verb):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = tensorhop(verb, "--port", port)
    assert done.returncode == 3
    assert re.fullmatch(rf"tensorhop: Port {port} is in use.*--port\.\n", done.stderr)


def test_every_setting_of_the_service_can_be_given(monkeypatch):
    monkeypatch.setenv("TENSORHOP_TOKEN", "secret\n")
    monkeypatch.setenv("TENSORHOP_CLICKHOUSE_PASSWORD", "other")
    parser = argparse.ArgumentParser()
    serving.add_options(parser)
    words = "--host h --port 1 --triton t --recording r --otlp o --data-dir d --retention-hours 1 --max-store-mb 1"
    words += " --allow-unauthenticated --allowed-host a --root-path /p --tls-cert c --tls-key k"
    words += " --history-days 2 --clickhouse c"
    settings = serving.settings_from(parser.parse_args(words.split()))
    assert settings.token == "secret"
    assert [f.name for f in dataclasses.fields(Settings) if getattr(settings, f.name) == f.default] == []


@pytest.mark.parametrize("verb", VERBS)
def test_every_option_is_in_the_manual(verb):
    parser = argparse.ArgumentParser(add_help=False)
    package = "tensorhop" if verb in ("run", "doctor") else "tensorhop_app"
    importlib.import_module(f"{package}.cli.{verb}").configure(parser)
    manual = (ROOT / "docs" / "cli.md").read_text()
    assert f"## {verb}\n" in manual
    assert set(re.findall(r"--[a-z][a-z-]+", parser.format_help())) <= set(re.findall(r"--[a-z][a-z-]+", manual))


def test_the_command_and_the_distribution_have_one_version():
    assert tensorhop("--version").stdout == f"tensorhop {__version__}\n"
    assert f'\nversion = "{__version__}"\n' in (ROOT / "pyproject.toml").read_text()
