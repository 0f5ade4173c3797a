"""Why a Python model that Triton serves has not reported."""

from tensorhop.common.setting_values import SETTINGS
from tensorhop.common.wire import HEARTBEAT_S
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.structs import api
from tensorhop_app.structs.wire import MixinSettings

_OWN, _SERVERS = "its config.pbtxt", "Triton's environment"
_ADD = "Add the mixin, or start the server with `tensorhop run`."


def unreported_models(source: SourceRecord, refusing_batches: bool) -> list[api.UnreportedModel]:
    if source.kind == "recording" and source.last_ns - source.first_ns < 1.2 * HEARTBEAT_S * 1e9:
        return []  # An idle model need not have spoken in so short a time.
    loaded = source.loaded_models()
    return [
        api.UnreportedModel(source.name, model, *_why(config.settings, source, refusing_batches))
        for model, config in sorted(source.served_models().items())
        if config.is_python and model not in loaded
    ]


def _why(own: MixinSettings, source: SourceRecord, refusing_batches: bool) -> tuple[str, str, str]:
    snapshot = source.snapshot
    known = snapshot is not None and snapshot.settings is not None
    servers = (snapshot.settings if snapshot else None) or MixinSettings()

    def deciding(name: str) -> tuple[MixinSettings, str]:
        return (own, _OWN) if name in own.given else (servers, _SERVERS)

    for name, setting in SETTINGS.items():
        settings, place = deciding(name)
        if name in settings.bad:
            return "bad_setting", f"{name} in {place} is not valid.", f"Make it {setting.expected}."
    settings, place = deciding("TENSORHOP_DISABLED")
    if settings.disabled:
        return "disabled", f"TENSORHOP_DISABLED is set in {place}.", "Remove it to see this model."
    if "TENSORHOP_URL" in own.given and own.host != servers.host:
        return "other_url", f"{_OWN.capitalize()} sends its reports to {own.host}.", "Remove TENSORHOP_URL there."
    # If others on its server are heard, the server's address and token are right.
    if refusing_batches and ("TENSORHOP_TOKEN" in own.given or not source.reports):
        reason = "This service is refusing reports whose token is missing or wrong."
        return "token", reason, f"Set TENSORHOP_TOKEN in {deciding('TENSORHOP_TOKEN')[1]} to the service's."
    if snapshot is not None and snapshot.instruments_all and source.reports:
        remedy = "Check its environment with `tensorhop doctor --model-repository DIR`, and look in Triton's log."
        return "environment", "Every model is to be instrumented, but its Python did not load tensorhop.", remedy
    if source.reports:
        return "no_mixin", "Its server reaches this service, but it has no mixin.", _ADD
    if "TENSORHOP_URL" in servers.given:
        reason = f"Its server sends reports to {servers.host}, and none has come here."
        return "other_url", reason, f"If that is not this service, correct TENSORHOP_URL. If it is: {_ADD}"
    also = "this service is not at the default address" if known else "its TENSORHOP_ settings are wrong or disable it"
    return "unknown", f"Nothing on its server has reported. Either it has no mixin, or {also}.", _ADD
