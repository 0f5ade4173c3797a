"""Puts together the parts that serve one model instance, from its initialize to its finalize."""

from __future__ import annotations

import functools
import json
import os
from typing import Any

from tensorhop import faults, hooks, settings
from tensorhop.export.cadence import Cadence
from tensorhop.export.exporter import Exporter
from tensorhop.export.relay import Relay
from tensorhop.export.transport import Transport
from tensorhop.hooks.cancellation import ask_before_returning, ask_before_sending
from tensorhop.hooks.requests import track_ownership
from tensorhop.probe import states
from tensorhop.probe.copies import COPIES, server_report
from tensorhop.probe.gpu_numbers import GpuNumbers
from tensorhop.probe.local import LocalProbe
from tensorhop.probe.timing import is_language_model
from tensorhop.recording.outbox import Outbox
from tensorhop.recording.ownership import Ownership
from tensorhop.recording.recorder import Recorder
from tensorhop.ring.forwarder import Forwarder
from tensorhop.spans.lines import Lines
from tensorhop.spans.sampling import Sampler
from tensorhop.spans.span import new_id
from tensorhop.triton.children import Children
from tensorhop.triton.lead import ask_to_be_led, has_tap
from tensorhop.triton.registry import Registry
from tensorhop.triton.revision import code_digest, config_digest
from tensorhop.triton.server import Server, has_gpu
from tensorhop.wire import RELEASE, describe_config


class Instance:
    @classmethod
    def create(cls, args: dict[str, str]) -> Instance | None:
        config = json.loads(args["model_config"])
        chosen = settings.read(config.get("parameters", {}))
        return None if chosen.disabled else cls(args, config, chosen)

    def __init__(self, args: dict[str, str], config: dict[str, Any], chosen: settings.Settings) -> None:
        server = Server()
        folder = server.make_folder()
        if folder is None:
            faults.warn_once("folder", "neither TMPDIR, /tmp nor /dev/shm is writable, so BLS calls are not joined.")
        # Older releases give the path of model.py here.
        model_folder = args["model_repository"]
        if os.path.isfile(model_folder):
            model_folder = os.path.dirname(os.path.dirname(model_folder))
        self._config = config
        self._hooked = hooks.install()
        self.shortcut = self._hooked.shortcut
        self.ask_if_cancelled = functools.partial(ask_before_returning, self._hooked)
        described, tapped = describe_config(config), has_tap(server)
        # A model that reports to another service than the tap does must join its own spans.
        led = tapped and folder is not None and chosen.url == settings.read({}).url
        led = led and ask_to_be_led(folder or "", args, described["decoupled"], chosen.sample)
        self._registry = Registry(server, folder, model_folder, led)
        self._identity: dict[str, Any] = {
            "id": new_id(),
            "server": server.name,
            "pid": os.getpid(),
            "release": RELEASE,
            "model": args["model_name"],
            "version": args["model_version"],
            "instance": args["model_instance_name"],
            "kind": args["model_instance_kind"],
            "device_id": int(args["model_instance_device_id"]),
            "sample": "auto" if chosen.sample is None else str(chosen.sample),
            "config": described,
            "config_digest": config_digest(config),
            "code_digest": code_digest(os.path.join(model_folder, args["model_version"])),
            "led": led,
        }
        self._gpu_numbers = GpuNumbers()
        self._children: Children | None = None
        lines = Lines(model_folder, args["model_version"])
        defers_timing = chosen.sample is None and is_language_model(described)
        self._probe = LocalProbe(lines.repository, chosen.probe, defers_timing) if has_gpu() else None
        self._outbox = Outbox(chosen.buffer_bytes)
        self.recorder = Recorder(
            args["model_name"],
            described,
            self._hooked.pb_utils,
            Sampler(0.0 if led else chosen.sample),
            Ownership(functools.partial(track_ownership, self._hooked)),
            self._registry,
            self._outbox,
            lines,
            self._probe,
            server.may_trace,
            led,
        )
        self._hooked.attach(self.recorder)
        if not led:
            ask_before_sending(self._hooked)
        forwarder = Forwarder(server.pid, folder, [COPIES]) if folder and self._probe and not tapped else None
        relays = [Relay("server_reports", "copies", functools.partial(server_report, forwarder))] if forwarder else []
        transport = Transport(chosen.url, chosen.token)
        self._linker = None
        if self._probe is not None:
            from tensorhop.export.linker import Linker

            file = f"{lines.model}/{args['model_version']}/{config.get('default_model_filename') or 'model.py'}"
            self._linker = Linker(lines, file, self._probe.stack)
        link = self._linker.link if self._linker else None
        self._exporter = Exporter(
            self.recorder,
            self.shortcut,
            self._outbox,
            transport,
            self._describe_process,
            link,
            forwarder,
            relays,
            Cadence() if led else None,
        )
        # A forked child has no exporter thread, and may have inherited a held lock.
        os.register_at_fork(after_in_child=self._hooked.detach)

    def start(self) -> None:
        self._children = Children()
        if self._linker is not None:
            self._linker.hold_loaded_files()
        if self._probe is not None:
            self._probe.start_if_cuda_in_use()
        self._registry.register(self._identity["model"], int(self._identity["version"]), self._config)
        self._exporter.start()

    def close(self) -> None:
        self._registry.unregister()
        self._exporter.close()
        self._hooked.detach()
        if self._probe is not None:
            self._probe.close()

    def _describe_process(self) -> dict[str, Any]:
        return {
            **self._identity,
            "gpu": self._probe.gpu_name if self._probe else None,
            "gpu_numbers": self._gpu_numbers.in_server(),
            "has_children": self._children is not None and self._children.seen(),
            "probe": self._probe.state if self._probe else states.NO_GPU,
            "sample_rate": self.recorder.sampler.rate,
        }
