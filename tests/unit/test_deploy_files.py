"""What can be checked of the deployment files without a container engine or a cluster."""

import argparse
import json
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from tensorhop_app.cli import serving
from tensorhop_app.server.origins import OriginPolicy
from tests.support.machine import clean_environment, missing

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def compose_config(profile, **environment):
    if shutil.which("docker") and subprocess.run(["docker", "compose", "version"], capture_output=True).returncode == 0:
        compose = ["docker", "compose"]
    else:
        compose = [shutil.which("docker-compose") or missing("needs Docker Compose")]
    arguments = ["--env-file", "/dev/null", "--profile", profile, "config", "--format", "json"]
    return json.loads(run(*compose, *arguments, cwd=ROOT, env=clean_environment(environment)))


def serve_settings(command):
    assert command[:2] == ["tensorhop", "serve"]
    parser = argparse.ArgumentParser()
    serving.add_options(parser)
    settings = serving.settings_from(parser.parse_args(command[2:]))
    settings.check()
    return settings


@pytest.mark.parametrize("profile", ["cpu", "gpu"])
def test_compose_is_valid_and_its_parts_find_each_other(profile, monkeypatch):
    monkeypatch.delenv("TENSORHOP_TOKEN", raising=False)
    services = compose_config(profile)["services"]
    assert set(services) == {f"triton-{profile}", "tensorhop", "traffic", "prometheus", "grafana"}
    triton = services[f"triton-{profile}"]
    assert ("deploy" in triton) == (profile == "gpu")

    settings = serve_settings(services["tensorhop"]["command"])
    [watched] = map(urlsplit, settings.triton_urls)
    assert [watched.hostname] == [triton["hostname"]] == triton["networks"]["default"]["aliases"]
    assert services["traffic"]["command"][-1] == watched.netloc
    [scrape] = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())["scrape_configs"]
    for host in [urlsplit(triton["environment"]["TENSORHOP_URL"]).netloc, *scrape["static_configs"][0]["targets"]]:
        assert host == f"tensorhop:{settings.port}" and OriginPolicy(settings).answers_to(host)
    assert all((ROOT / recording.relative_to("/")).is_file() for recording in settings.recordings)

    stages = re.findall(r"^FROM \S+ AS (\w+)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert all(Path(mount["source"]).exists() for mount in service.get("volumes", []) if mount["type"] == "bind")
        assert service["build"]["target"] in stages if "build" in service else re.search(r":v?\d", service["image"])


def test_the_clickhouse_profile_puts_both_services_on_its_database(monkeypatch):
    monkeypatch.delenv("TENSORHOP_TOKEN", raising=False)
    [store] = re.findall(r"TENSORHOP_STORE=(\S+)", (ROOT / "docker-compose.yml").read_text())
    services = compose_config("clickhouse", TENSORHOP_STORE=store, TENSORHOP_CLICKHOUSE_PASSWORD="secret")["services"]
    database = services["clickhouse"]["environment"]
    for name in ("tensorhop", "tensorhop-fleet"):
        url = urlsplit(serve_settings(services[name]["command"]).clickhouse_url)
        assert (url.username, url.hostname) == (database["CLICKHOUSE_USER"], "clickhouse")
        assert services[name]["environment"]["TENSORHOP_CLICKHOUSE_PASSWORD"] == database["CLICKHOUSE_PASSWORD"]
    assert "ports" not in services["clickhouse"]


def test_compose_hands_one_token_to_all_who_need_it():
    config = compose_config("cpu", TENSORHOP_TOKEN="secret")
    tokens = [config["services"][name]["environment"]["TENSORHOP_TOKEN"] for name in ("tensorhop", "triton-cpu")]
    assert [*tokens, config["configs"]["token"]["content"]] == ["secret"] * 3


def test_the_dockerfile_copies_files_that_exist():
    copies = re.findall(r"^COPY (.+) \S+$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    assert copies and [name for names in copies for name in names.split() if not (ROOT / name).exists()] == []


@pytest.mark.parametrize(
    ("mode", "given", "passed_on"),
    [("", [], ["tritonserver", "--model-repository=/models"]), ("", ["a b"], ["a b"]), ("PREDICTION", [], [])],
)
def test_the_image_runs_any_command_under_tensorhop(tmp_path, mode, given, passed_on):
    (tmp_path / "tensorhop").write_text("#!/bin/sh\nprintf '%s\\n' \"$@\"\n")
    (tmp_path / "tensorhop").chmod(0o700)
    [entrypoint] = re.findall(r"^ENTRYPOINT (.+)$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    environment = {"PATH": f"{tmp_path}:/bin", "AIP_MODE": mode}
    printed = subprocess.check_output([*json.loads(entrypoint), *given], env=environment, text=True)
    assert printed.splitlines() == ["run", "--no-service", "--", "/opt/nvidia/nvidia_entrypoint.sh", *passed_on]


def test_the_sidecar_starts_with_its_token_and_answers_the_cluster(monkeypatch):
    pod = yaml.safe_load((DEPLOY / "kubernetes/sidecar.yaml").read_text())["spec"]["template"]["spec"]
    [sidecar], [triton] = pod["initContainers"], pod["containers"]
    [token] = [variable for variable in sidecar["env"] if variable["name"] == "TENSORHOP_TOKEN"]
    assert token in triton["env"]
    monkeypatch.setenv("TENSORHOP_TOKEN", "secret")
    settings = serve_settings(sidecar["command"] + sidecar["args"])
    assert settings.port == sidecar["ports"][0]["containerPort"]
    assert OriginPolicy(settings).answers_to("192.0.2.7:7600")


def test_promtool_accepts_the_configuration_and_passes_the_alert_tests(tmp_path):
    promtool = shutil.which("promtool") or missing("needs promtool")
    folder = shutil.copytree(DEPLOY / "prometheus", tmp_path / "prometheus")
    (folder / "tensorhop-token").write_text("secret")
    assert "SUCCESS" in run(promtool, "check", "config", "prometheus.yml", cwd=folder)
    assert "SUCCESS" in run(promtool, "test", "rules", "alerts_test.yml", cwd=folder)
    alerts = set(re.findall(r"alert: (\w+)", (folder / "alerts.yml").read_text()))
    assert alerts == set(re.findall(r"alertname: (\w+)", (folder / "alerts_test.yml").read_text()))
