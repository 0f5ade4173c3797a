import io
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import tensorhop
from tensorhop.cli.environments import check_execution_environments, check_stub_environment, execution_environments
from tensorhop.common import server_flags
from tests.support.plain_models import write_repository

SITE = "lib/python3.10/site-packages/"


def pack(path, names):
    with tarfile.open(path, "w:gz") as archive:
        for name in names:
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    return path


@pytest.mark.parametrize(
    ("config", "paths"),
    [
        ('parameters: {\n key: "EXECUTION_ENV_PATH",\n value: {string_value: "/e/a.tar.gz"}\n}', ["/e/a.tar.gz"]),
        ("parameters [{ value { string_value: '/e/#1' } key: 'EXECUTION_ENV_PATH' }]", ["/e/#1"]),
        ('parameters {key: "EXECUTION_ENV_PATH" # why\r\n value {string_value: "/e/" "a"}}', ["/e/a"]),
        ('parameters {key: "EXECUTION_ENV_PATH" value {string_value: "$$TRITON_MODEL_DIRECTORY/e"}}', ["{model}/e"]),
        ('# parameters {key: "EXECUTION_ENV_PATH" value {string_value: "/old"}}', []),
        (
            'parameters [{key: "A" value {string_value: ""}}, {key: "EXECUTION_ENV_PATH" value {string_value: "/b"}}]',
            ["/b"],
        ),
    ],
)
def test_execution_env_path_is_read_in_every_spelling(tmp_path, config, paths):
    (tmp_path / "config.pbtxt").write_text(config)
    assert execution_environments(tmp_path) == [Path(path.format(model=tmp_path)) for path in paths]


@pytest.mark.parametrize(
    ("names", "state"),
    [
        ([SITE + "tensorhop/__init__.py", SITE + "tensorhop_auto.pth"], "ok"),
        ([f"./{SITE}tensorhop/__init__.py", f"./{SITE}tensorhop_auto.pth"], "ok"),
        ([SITE + "tensorhop/__init__.py"], "problem"),
        ([SITE + "other/tensorhop/__init__.py", SITE + "tensorhop_auto.pth"], "problem"),
    ],
)
def test_a_packed_environment_needs_the_package_and_its_hook(tmp_path, names, state):
    repository = write_repository(tmp_path / "models", pack(tmp_path / "env.tar.gz", names))
    [check] = check_execution_environments([str(repository)])
    assert (check.name, check.state) == ("EXECUTION_ENV_PATH of inner", state)


@pytest.mark.parametrize(("minor", "state"), [(sys.version_info[1], "ok"), (99, "problem")])
def test_the_python_on_path_must_be_the_version_that_the_stub_is_built_for(tmp_path, minor, state):
    for path in ("bin/tritonserver", "backends/python/triton_python_backend_stub"):
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_text(f"\0libpython3.{minor}.so.1.0\0")
        (tmp_path / path).chmod(0o700)
    environment = {"PATH": f"{Path(sys.executable).parent}:{tmp_path / 'bin'}"}
    assert check_stub_environment(environment, ["tritonserver"]).state == state


@pytest.mark.parametrize(("content", "words"), [(None, "No such file"), (b"\x1f\x8b\x08 cut", "not a whole tar")])
def test_an_unreadable_archive_is_a_problem(tmp_path, content, words):
    archive = tmp_path / "env.tar.gz"
    if content:
        archive.write_bytes(content)
    [check] = check_execution_environments([str(write_repository(tmp_path / "models", archive))])
    assert check.state == "problem"
    assert words in check.detail


def test_the_stubs_python_must_import_us_without_pythonpath(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    bare = {"PATH": str(tmp_path / "bin")}
    source = Path(tensorhop.__file__).parent.parent
    assert "cannot import tensorhop" in check_stub_environment(bare).detail
    assert "only through PYTHONPATH" in check_stub_environment({**bare, "PYTHONPATH": str(source)}).detail
    next(tmp_path.glob("lib/*/site-packages")).joinpath("source.pth").write_text(str(source))
    assert "lacks tensorhop_auto.pth" in check_stub_environment(bare).detail
    assert check_stub_environment({"PATH": str(Path(sys.executable).parent)}).state == "ok"


@pytest.mark.parametrize(
    ("command", "url"),
    [
        ("tritonserver --model-repository=/m", "http://127.0.0.1:8000"),
        ("tritonserver --model-store /m --http-port 9000", "http://127.0.0.1:9000"),
        ("tritonserver --model-store /m --http-address=:: --http-port=1 --http-port=2", "http://[::1]:2"),
        ("tritonserver --model-repository=/m --allow-http=false", None),
        ("./start.sh", None),
    ],
)
def test_tritons_address_is_read_from_its_flags(command, url):
    assert server_flags.http_url(command.split()) == url


def test_loopback_is_only_a_default():
    expected = ["--grpc-address=127.0.0.1", "--metrics-address=127.0.0.1"]
    assert server_flags.loopback_defaults(["--http-address", "0.0.0.0"]) == expected
