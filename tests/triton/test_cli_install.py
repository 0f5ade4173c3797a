"""The distribution as users get it: built from a copy of the sources, and installed away from any checkout."""

import ast
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import httpx
import pytest

from tensorhop_app.cli.traffic import PIPELINES
from tests.support.command import Running, tensorhop
from tests.support.machine import clean_environment, missing
from tests.support.plain_models import X, write_repository
from tests.support.service import Service
from tests.support.triton import Triton, require_triton
from tests.support.wait import until

ROOT = Path(__file__).parents[2]
DEMO_FAULTS = {
    ("rag_embed", "batch_delay"),
    ("rag_embed", "failing_requests"),
    ("rag_retrieve", "slow_tail"),
    ("rag_rerank", "serial_batch"),
    ("rag_generate", "slow_tail"),
    ("search_encode", "padding"),
    ("search_encode", "non_finite"),
    ("search_rerank", "slow_python"),
}
PROBE = "tensorhop/probe/libtensorhop_probe.so"


def sh(*command, cwd=None, env=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=clean_environment(env), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(folder, requirement, python=sys.executable, with_dependencies=True):
    """The dependencies are this environment's own, so that no test needs the network."""
    sh(python, "-m", "venv", *(["--without-pip"] if python == sys.executable else []), folder)
    if with_dependencies:
        # Python adds a folder named in a .pth file without running its .pth files, so the checkout stays out.
        folders = [path for path in sys.path if os.path.isdir(path) and not Path(path).is_relative_to(ROOT)]
        folders = [sysconfig.get_path("purelib"), *folders]
        next(folder.glob("lib/*/site-packages")).joinpath("dependencies.pth").write_text("\n".join(folders))
    own_pip = folder / "bin" / "pip"
    pip = [own_pip] if own_pip.exists() else [sys.executable, "-m", "pip", "--python", folder / "bin" / "python"]
    sh(*pip, "install", "--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed", requirement)
    return folder / "bin"


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    copy = tmp_path_factory.mktemp("sources")
    for name in ("app", "instrumentation", "models", "web"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    for name in ("pyproject.toml", "hatch_build.py", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture(scope="module")
def wheel(sources, tmp_path_factory):
    if not shutil.which("cc"):
        missing("No C compiler is installed.")
    folder = tmp_path_factory.mktemp("dist")
    sh(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, sources)  # By way of the sdist.
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def git_url(sources):
    if not shutil.which("git"):
        missing("Git is not installed.")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Sources"]):
        sh(*git, *arguments, cwd=sources)
    return f"git+{sources.as_uri()}"


def test_an_install_from_git_has_the_files_of_the_wheel(git_url, wheel, tmp_path):
    site = next(install(tmp_path / "env", git_url).parent.glob("lib/python*/site-packages"))
    wanted = [name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name]
    assert PROBE in wanted and [name for name in wanted if not (site / name).exists()] == []


def test_the_installed_demo_shows_the_graph_and_ctrl_c_leaves_nothing(wheel, tmp_path):
    require_triton()
    programs = install(tmp_path / "env", wheel)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    demo = Running("demo", "--port", 0, program=[programs / "tensorhop"], cwd=scratch, env={"TMPDIR": scratch})
    with demo, httpx.Client(base_url=demo.dashboard_url(), trust_env=False, timeout=60) as http:

        def live_callers():
            graph = http.get("/api/v1/graph").json()
            live = [source["kind"] for source in graph["sources"]] == ["live"]
            return {edge["source"] for edge in graph["edges"] if live and edge["calls"] > 1}

        def findings():
            return {(found["model"], found["rule"]) for found in http.get("/api/v1/findings").json()["findings"]}

        until(lambda: live_callers() >= set(PIPELINES), timeout=180, interval=0.5)
        until(lambda: findings() >= DEMO_FAULTS, timeout=180, interval=0.5)
        until(lambda: [triton["state"] for triton in http.get("/api/v1/status").json()["tritons"]] == ["up"])
        [recording] = [s for s in http.get("/api/v1/sources").json()["sources"] if s["kind"] == "recording"]
        assert "NVIDIA" in recording["gpu"]
        assets = re.findall(r'(?:src|href)="([^"]*static/[^"]+)"', http.get("/").raise_for_status().text)
        assert {http.get(asset).status_code for asset in assets} == {200}

        processes = demo.processes()
        [server] = [pid for pid, command in processes.items() if "/bin/tritonserver " in command]
        assert f"--model-repository={tmp_path / 'env'}" in processes[server]
        assert f"CUDA_INJECTION64_PATH={tmp_path / 'env'}" in Path(f"/proc/{server}/environ").read_text()
        regions = re.findall(r"/dev/shm/triton_python\S+", Path(f"/proc/{server}/maps").read_text())

        assert demo.press_ctrl_c() == 0
        assert demo.processes() == {}
        assert regions
        assert [region for region in regions if os.path.exists(region)] == []
        assert list(scratch.iterdir()) == []
        assert "Traceback" not in demo.output()


def test_the_wheel_takes_no_name_of_the_users(wheel, tmp_path):
    names = zipfile.ZipFile(wheel).namelist()
    assert re.fullmatch(r"tensorhop-.*-py3-none-linux_\w+\.whl", wheel.name)
    assert PROBE in names
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {
        "tensorhop",
        "tensorhop_app",
        "tensorhop_auto.pth",
    }
    code = "import importlib.util as u; print([n for n in 'app web models instrumentation'.split() if u.find_spec(n)])"
    installed = install(tmp_path / "env", wheel, with_dependencies=False) / "python"
    assert sh(installed, "-I", "-c", code) == sh(sys.executable, "-I", "-c", code) == "[]\n"


def test_a_model_in_a_packed_environment_reports(wheel, tmp_path):
    programs = install(tmp_path / "env", wheel)
    # Like conda-pack's, this works wherever Triton unpacks it.
    (programs / "activate").write_text('export PATH="$(dirname "$BASH_SOURCE"):$PATH"\n')
    archive = shutil.make_archive(tmp_path / "packed", "gztar", programs.parent)
    shutil.rmtree(programs.parent)
    repository = write_repository(tmp_path / "models", archive)
    assert tensorhop("doctor", "--model-repository", repository).returncode == 0
    env = {"TENSORHOP_AUTO": "1", "TMPDIR": tmp_path}
    with Service() as service, Triton(repository, env={**env, "TENSORHOP_URL": service.url}) as triton:
        assert triton.infer("inner", X)["Y"].tolist() == [2, 4, 6]
        until(lambda: service.metric("tensorhop_requests_total", model="inner") == 1)
        [stub] = [each["pid"] for each in service.get("/api/v1/status")["instances"] if each["model"] == "inner"]
        assert "python_env_" in Path(f"/proc/{stub}/environ").read_text()


def test_other_pythons_import_nothing_of_ours():
    code = "import sys; print([name for name in sys.modules if 'tensorhop' in name])"
    assert sh(sys.executable, "-c", code, env={"TENSORHOP_AUTO": "1"}) == "[]\n"


def oldest_python():
    found = [shutil.which("python3.8"), *Path.home().glob(".pyenv/versions/3.8.*/bin/python")]
    working = [path for path in found if path and subprocess.run([path, "-V"], capture_output=True).returncode == 0]
    return working[0] if working else sys.executable


def test_no_deps_gives_the_mixin_run_and_doctor(wheel, tmp_path):
    """On Python 3.8 where the machine has one."""
    programs = install(tmp_path / "env", wheel, oldest_python(), with_dependencies=False)
    image = {"env": {"PATH": f"{programs}:/usr/bin:/bin"}, "program": [programs / "tensorhop"], "cwd": tmp_path}
    import_everything = (
        "import importlib, pkgutil, tensorhop; from tensorhop import TensorHopMixin\n"
        "for module in pkgutil.walk_packages(tensorhop.__path__, 'tensorhop.'):\n"
        "    if not module.name.endswith(('__main__', '_probe', '_tap')): importlib.import_module(module.name)\n"
        "print(TensorHopMixin.__name__)"
    )
    run = tensorhop("run", "--", "python3", "-c", import_everything, **image)
    assert (run.returncode, run.stdout) == (0, "TensorHopMixin\n")
    assert "none was started: the service needs" in run.stderr

    doctor = tensorhop("doctor", "--json", **image)
    states = {check["name"]: check["state"] for check in doctor.json["checks"]}
    assert (doctor.returncode, states["Stub environment"], states["Service"]) == (0, "ok", "warning")

    serve = tensorhop("serve", "--port", 0, **image)
    assert serve.returncode == 3
    assert re.fullmatch(r"tensorhop: `serve` cannot run here: the service needs .*; install .*\n", serve.stderr)


@pytest.mark.parametrize("compiler", ["/no/such/cc", "false"])
def test_the_install_succeeds_without_a_working_compiler(compiler, sources, tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, sources]
    sh(*build, env={"CC": compiler})
    [wheel] = tmp_path.glob("*-py3-none-any.whl")
    assert PROBE not in zipfile.ZipFile(wheel).namelist()
    programs = install(tmp_path / "env", wheel, with_dependencies=False)
    doctor = tensorhop("doctor", "--json", program=[programs / "tensorhop"])
    [probe] = [check for check in doctor.json["checks"] if check["name"] == "Copy probe"]
    assert probe["state"] == "warning"
    assert "compiler" in probe["detail"] + probe["remedy"]


def test_everything_that_the_service_imports_is_a_declared_dependency(wheel):
    imported = set()
    for file in (ROOT / "app").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.split(".")[0])
    with zipfile.ZipFile(wheel) as archive:
        metadata = archive.read(next(name for name in archive.namelist() if name.endswith("/METADATA"))).decode()
    declared = set(re.findall(r"^Requires-Dist: ([\w-]+)(?!.*extra == 'dev')", metadata, re.MULTILINE))
    providers = importlib.metadata.packages_distributions()
    third_party = imported - sys.stdlib_module_names - {"tensorhop", "tensorhop_app", "tomllib"}
    third_party.remove("pytest")  # Only pytest itself loads the plugin that imports it.
    undeclared = [
        name
        for name in third_party
        if not declared & {provider.lower().replace("_", "-") for provider in providers.get(name, [name])}
    ]
    assert undeclared == []
