"""Puts together the parts that serve one model instance, from its initialize to its finalize."""

from __future__ import annotations

import functools
import json
import os
import sys
import time
from importlib.machinery import PathFinder
from typing import Any

from tensorhop.common import faults, settings
from tensorhop.common import server as host
from tensorhop.common.ids import new_id
from tensorhop.common.journal import Identity, Notes
from tensorhop.common.model_files import ModelFiles
from tensorhop.common.wire import RELEASE, describe_config
from tensorhop.probe import states
from tensorhop.stub import hooks
from tensorhop.stub.calls import Calls
from tensorhop.stub.children import Children
from tensorhop.stub.collector_watch import CollectorWatch, own_python
from tensorhop.stub.gpu_numbers import GpuNumbers
from tensorhop.stub.heap import keep_freed_memory
from tensorhop.stub.hooks.requests import ownership_patches
from tensorhop.stub.lead import ask_to_be_led, has_tap
from tensorhop.stub.lines import Lines
from tensorhop.stub.looks import Looks
from tensorhop.stub.ownership import Ownership
from tensorhop.stub.probe_control import ProbeControl
from tensorhop.stub.profiling import Profiling
from tensorhop.stub.publisher import Publisher
from tensorhop.stub.recorder import Recorder
from tensorhop.stub.registry import Registry
from tensorhop.stub.revision import code_digest, config_digest
from tensorhop.stub.sampler import Sampler

_CLOSE_S = 2.0
_PROBE_FLUSH_S = 0.05  # for the events of its last copies


class Instance:
    @classmethod
    def create(cls, args: dict[str, str]) -> Instance | None:
        config = json.loads(args["model_config"])
        chosen = settings.read(config.get("parameters", {}))
        if chosen.disabled:
            return None
        server = host.Server(os.getppid())
        folder = server.make_folder()
        if folder is None:
            faults.warn_once("folder", "neither TMPDIR, /tmp nor /dev/shm is writable. This model is not instrumented.")
            return None
        return cls(args, config, chosen, server, folder)

    def __init__(
        self, args: dict[str, str], config: dict[str, Any], chosen: settings.Settings, server: host.Server, folder: str
    ) -> None:
        # Older releases give the path of model.py here.
        model_folder = args["model_repository"]
        if os.path.isfile(model_folder):
            model_folder = os.path.dirname(os.path.dirname(model_folder))
        self._config, self._settings, self._folder = config, chosen, folder
        self._hooked = hooks.install()
        described, self._tapped = describe_config(config), has_tap(server)
        # A model that reports to another service than the tap does must join its own spans.
        led = self._tapped and chosen.url == settings.read({}).url
        led = led and ask_to_be_led(args, described["decoupled"], chosen.sample)
        self._registry = Registry(server, folder, model_folder, led)
        self._process: dict[str, Any] = {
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
        self._lines = lines = Lines(model_folder, args["model_version"])
        self._model_file = f"{lines.model}/{args['model_version']}/{config.get('default_model_filename') or 'model.py'}"
        self._files = ModelFiles(os.path.abspath(lines.repository))
        self._files.hold(self._model_file)
        self._working_folder = os.getcwd()
        self._gpu_numbers = GpuNumbers()
        self._children: Children | None = None
        self._publisher: Publisher | None = None
        self._probe = ProbeControl(chosen.probe) if host.has_gpu() else None
        self._sampler = None if led else Sampler(chosen.sample)
        ownership = Ownership(
            functools.partial(ownership_patches, self._hooked, can_batch=config.get("max_batch_size", 0) > 0)
        )
        # PyTriton's stub only waits for the user's program, so its lines would lead nowhere.
        is_proxy = "workspace-path" in config.get("parameters", {})
        profiling = Profiling.create(lines, folder) if chosen.profile and not is_proxy else None
        looks = Looks.create(self._hooked.pb_utils) if not led and settings.tensor_checks_wanted() else None
        self.recorder = Recorder(
            described,
            self._hooked.pb_utils,
            self._hooked.rest,
            self._sampler,
            ownership,
            lines,
            self._probe,
            server.may_trace,
            profiling,
            looks,
        )
        self._hooked.attach(self.recorder, Calls(args["model_name"], self.recorder, self._registry))
        self._collector = CollectorWatch(server, folder, self._tapped)
        self._collector.start_if_missing()  # before the model's initialize, which may install a handler for SIGCHLD
        # A forked child has no background thread, and may have inherited a held lock.
        os.register_at_fork(after_in_child=self._hooked.detach)

    def start(self) -> None:
        self._children = Children()
        for name in self._lines.loaded_files():
            self._files.hold(name)
        self._registry.register(self._process["model"], int(self._process["version"]), self._config)
        self._publisher = Publisher(self.recorder, self._identity(), self._folder, self._upkeep)
        self._publisher.start()
        keep_freed_memory()  # only now, so that what the model freed while it loaded is given back

    def close(self) -> None:
        self._registry.unregister()
        if self._publisher is not None and self._hooked.recorder is not None:
            deadline = time.monotonic() + _CLOSE_S
            if self._probe is not None and self._probe.is_on:
                time.sleep(_PROBE_FLUSH_S)
            self._publisher.close(self._has_been_heard, deadline)
        self._hooked.detach()
        if self._probe is not None:
            self._probe.close()

    def _has_been_heard(self, notes: Notes | None) -> bool:
        """In a container the collector ends with the server, and only a tap makes the server wait for it."""
        return (notes is not None and (self._tapped or notes["done"])) or not self._collector.is_working()

    def _identity(self) -> Identity:
        return {
            "process": self._process,
            "url": self._settings.url,
            "token": self._settings.token,
            "buffer_bytes": self._settings.buffer_bytes,
            "has_gpu": self._probe is not None,
            "python": own_python(),
            "python_version": (sys.version_info[0], sys.version_info[1]),
            "has_cupy": self._probe is not None and PathFinder.find_spec("cupy") is not None,
            "repository": self._lines.repository,
            "working_folder": self._working_folder,
            "model_file": self._model_file,
            "import_folders": [*self._lines.import_folders(), os.path.dirname(self._model_file), self._lines.model],
            "files": self._files.held,
        }

    def _upkeep(self) -> dict[str, Any]:
        probe, children = self._probe, self._children
        self._hooked.forget_old_requests()
        has_children = children is not None and children.seen()
        if self._collector.start_if_missing() and children is not None:
            children.overlook_ended()
        probe_state = probe.look() if probe else states.NO_GPU
        return {
            "gpu": probe.gpu_name if probe else None,
            "gpu_numbers": self._gpu_numbers.in_server() if probe else [],
            "has_children": has_children,
            "probe": probe_state,
            "sample_rate": self._sampler.rate if self._sampler else 0.0,
        }
