"""What a running service knows about each model instance and its probe, as checks for `doctor`."""

from __future__ import annotations

import http.client
import json
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping
from typing import Any

from tensorhop.cli.checks import Check
from tensorhop.cli.loopback import direct
from tensorhop.cli.service_address import authorization
from tensorhop.cli.service_support import why_service_cannot_run


def check_service(url: str) -> list[Check]:
    stranger = Check("Service", "problem", f"What answers at {url} is not tensorhop.", "Correct the address.")
    request = urllib.request.Request(f"{url}/api/v1/status")
    for header, value in authorization().items():
        request.add_unredirected_header(header, value)
    try:
        with direct.open(request, timeout=10) as response:
            return list(_read_status(url, json.load(response)))
    except urllib.error.HTTPError as error:
        if error.code in (401, 403):
            return [Check("Service", "problem", f"{url} refused us.", "Set TENSORHOP_TOKEN to the service's token.")]
        return [Check("Service", "problem", f"{url} answered {error.code}.", "Check the address and its log.")]
    except OSError:
        obstacle = why_service_cannot_run()
        remedy = f"None can run here: {obstacle}" if obstacle else "`tensorhop serve` or `tensorhop run` starts one."
        return [Check("Service", "warning", f"Nothing answers at {url}.", remedy)]
    except (http.client.HTTPException, ValueError, LookupError, TypeError):
        return [stranger]


def probe_check(name: str, probe: Mapping[str, Any]) -> Check:
    if probe["state"] == "on":
        return Check(name, "ok", "The probe is on.")
    if probe["state"] == "waiting":
        return Check(name, "ok", f"The probe is waiting. {probe['reason'] or ''}".rstrip())
    return Check(name, "warning", f"The probe is off. {probe['reason'] or ''}".rstrip(), probe["remedy"])


def _tap_check(tap: dict[str, Any]) -> Check:
    name = f"Tap on {tap['source']}"
    if tap["state"] == "off":
        return Check(name, "warning", f"It is off. {tap['reason']}", tap["remedy"])
    if tap["state"] == "silent":
        return Check(name, "warning", "It has stopped reporting.", "Check that its server runs and can reach us.")
    return Check(name, "ok", "It sees every request." if tap["state"] == "on" else "Its server has shut down.")


def _read_status(url: str, status: dict[str, Any]) -> Iterator[Check]:
    yield Check("Service", "ok", f"Version {status['version']} answers at {url}.")
    if status["store"]["state"] != "ok":
        yield Check("Trace store", "warning", status["store"]["message"])
    for triton in status["tritons"]:
        if triton["state"] != "up":
            yield Check(f"Triton at {triton['url']}", "warning", f"It is {triton['state']}.", triton["error"])
    for tap in status.get("taps", ()):
        yield _tap_check(tap)
    for server in status["servers"]:
        yield probe_check(f"tritonserver on {server['source']}", server["probe"])
    for instance in status["instances"]:
        name = f"{instance['instance']} ({instance['model']}, version {instance['version']}) on {instance['source']}"
        if instance["state"] == "silent":
            remedy = "The findings say if its stub has died. Otherwise, check that its server runs and can reach us."
            yield Check(name, "warning", "It has stopped reporting.", remedy)
        elif instance["state"] == "reporting":
            yield probe_check(name, instance["probe"])
        if instance["faults"]:
            yield Check(name, "warning", f"{instance['faults']} internal faults were caught.", "See Triton's log.")
    for model in status["unreported"]:
        detail = f"This Python model never reported. {model.get('reason', '')}".rstrip()
        remedy = model.get("remedy", "Start Triton with `tensorhop run`.")
        name = f"{model['model']} on {model['source']}"
        yield Check(name, "warning" if model.get("cause") == "disabled" else "problem", detail, remedy)
    for model in status.get("failed", ()):
        yield Check(f"{model['model']} on {model['source']}", "problem", f"It failed to load. {model['reason']}")
    if status.get("refusing_batches"):
        detail = "Reports are being refused, because their token is missing or wrong."
        yield Check("Reports", "problem", detail, "Set TENSORHOP_TOKEN in Triton's environment to the service's.")
