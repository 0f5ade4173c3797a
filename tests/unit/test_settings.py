from pathlib import Path

import pytest

from tensorhop_app.settings import Settings, StartupError


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.7", "gpu-node", "localhost.example"])
def test_listening_elsewhere_needs_a_token_or_the_opt_out(host):
    for token in (None, ""):
        with pytest.raises(StartupError, match="set TENSORHOP_TOKEN, or pass --allow-unauthenticated"):
            Settings(host=host, token=token).check()
    Settings(host=host, token="secret").check()
    Settings(host=host, allow_unauthenticated=True).check()


def test_the_default_is_loopback_which_needs_no_token():
    for settings in (Settings(), Settings(host="localhost"), Settings(host="::1"), Settings(host="127.0.0.2")):
        settings.check()
        assert settings.on_loopback


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ({"port": 70000}, "--port"),
        ({"retention_hours": 0}, "--retention-hours"),
        ({"max_store_mb": float("nan")}, "--max-store-mb"),
        ({"otlp_url": "collector:4317"}, "--otlp"),
        ({"otlp_url": "http://collector:port"}, "--otlp"),
        ({"allowed_hosts": ("https://hop.example",)}, "--allowed-host"),
        ({"allowed_hosts": ("hop.example:443",)}, "--allowed-host"),
        ({"root_path": "tensorhop"}, "--root-path"),
        ({"root_path": "//elsewhere.example"}, "--root-path"),
        ({"tls_key": Path("key.pem")}, "--tls-cert"),
        ({"token": "two words"}, "TENSORHOP_TOKEN"),
    ],
)
def test_a_bad_setting_is_named(setting, named):
    with pytest.raises(StartupError, match=named):
        Settings(**setting).check()


def test_the_token_is_never_printed():
    settings = Settings(token="hunter2\n")
    with pytest.raises(StartupError) as refused:
        settings.check()
    assert "hunter2" not in f"{settings!r} {refused.value}"
