"""The options of the service, which `serve`, `demo` and `open` share, and running it."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path

from tensorhop.cli.public import CommandError, interrupt_on_stop_signals
from tensorhop_app.server import serve
from tensorhop_app.settings import Settings, StartupError

_DEFAULTS = Settings()


def add_options(parser: argparse.ArgumentParser, default_port: int = _DEFAULTS.port) -> None:
    add = parser.add_argument_group("service").add_argument
    add("--host", default=_DEFAULTS.host, help="the address to listen on (default: %(default)s)")
    add("--port", type=int, default=default_port, help="default: %(default)s; 0 takes a free one")
    add("--triton", action="append", default=[], metavar="URL", help="a Triton to watch from outside")
    add("--recording", action="append", default=[], type=Path, metavar="FILE", help="a recording to offer as a source")
    add("--otlp", metavar="URL", help="an OTLP/HTTP collector to forward traces to")

    add = parser.add_argument_group("store").add_argument
    add("--data-dir", type=Path, metavar="DIR", help="keep the history here, across restarts (default: in memory)")
    add("--clickhouse", metavar="URL", help="keep it in this ClickHouse instead, with that of other services")
    of_totals, of_traces = "of totals (default: %(default)g)", "of traces (default: %(default)g)"
    add("--history-days", type=float, default=_DEFAULTS.history_days, metavar="D", help=of_totals)
    add("--retention-hours", type=float, default=_DEFAULTS.retention_hours, metavar="H", help=of_traces)
    add("--max-store-mb", type=float, default=_DEFAULTS.max_store_mb, metavar="MB", help="default: %(default)g")

    add = parser.add_argument_group("access", "With TENSORHOP_TOKEN set, clients need that token.").add_argument
    add("--allow-unauthenticated", action="store_true", help="listen beyond loopback without a token")
    add("--allowed-host", action="append", default=[], metavar="NAME", help="a further name that clients may use")
    add("--root-path", default=_DEFAULTS.root_path, metavar="PREFIX", help="the path prefix behind a proxy")
    add("--tls-cert", type=Path, metavar="FILE", help="serve HTTPS with this PEM certificate")
    add("--tls-key", type=Path, metavar="FILE", help="its key, if that is a file of its own")


def settings_from(options: argparse.Namespace) -> Settings:
    return Settings(
        host=options.host,
        port=options.port,
        data_dir=options.data_dir,
        triton_urls=tuple(options.triton),
        recordings=tuple(options.recording),
        # Never a flag: every user of the host can read a command line.
        token=os.environ.get("TENSORHOP_TOKEN", "").strip() or None,
        allow_unauthenticated=options.allow_unauthenticated,
        allowed_hosts=tuple(options.allowed_host),
        root_path=options.root_path,
        tls_cert=options.tls_cert,
        tls_key=options.tls_key,
        otlp_url=options.otlp,
        retention_hours=options.retention_hours,
        max_store_mb=options.max_store_mb,
        history_days=options.history_days,
        clickhouse_url=options.clickhouse,
        clickhouse_password=os.environ.get("TENSORHOP_CLICKHOUSE_PASSWORD"),
    )


def serve_until_stopped(settings: Settings, on_ready: Callable[[str], object]) -> None:
    interrupt_on_stop_signals()
    try:
        serve(settings, on_ready)
    except StartupError as error:
        raise CommandError(str(error)) from None


def announce(url: str) -> None:
    print(f"The dashboard is at {url} (Ctrl-C stops it).", flush=True)
