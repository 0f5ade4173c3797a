"""The mixin, and the wrappers that it puts around a model's initialize, execute and finalize."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any, Callable

from tensorhop.common import faults
from tensorhop.common.server import in_stub
from tensorhop.stub.tracebacks import with_clean_traceback
from tensorhop.stub.transparent import hide_our_frames, transparent

if TYPE_CHECKING:
    from tensorhop.stub.instance import Instance

# A stub runs one model instance. Other objects with the mixin, and calls through super(), pass straight through.
_model: object = None
_instance: Instance | None = None


class TensorHopMixin:
    """Add to a model's bases: `class TritonPythonModel(TensorHopMixin)`. Outside Triton it does nothing."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # Not at class creation: only now is it certain which class is the model, so that what we add to it can
        # hide no method of a later base.
        instrument(cls)
        create = super().__new__
        try:
            return create(cls) if create is object.__new__ else create(cls, *args, **kwargs)
        except BaseException:
            hide_our_frames()
            raise


def current_instance() -> Instance | None:
    return _instance


def instrument(cls: Any) -> None:
    if not in_stub() or vars(cls).get("_tensorhop_instrumented"):
        return
    try:
        from tensorhop.common import settings
        from tensorhop.stub import hooks

        cls._tensorhop_instrumented = True
        if not settings.disabled_in_environment():
            hooks.install()  # already, for BLS requests that __init__ builds
        cls.initialize = _wrap_initialize(_method(cls, "initialize"))
    except Exception:
        faults.report()


def _method(cls: Any, name: str) -> Callable[..., Any]:
    """The class's present method as a function of the model, whatever kind of descriptor it is."""
    for base in cls.__mro__:
        if name in vars(base):
            found = vars(base)[name]
            break
    else:
        return functools.partial(transparent(_delegated), name)
    if type(found) is type(_method):
        return found
    bind = getattr(type(found), "__get__", lambda found, model, cls: found)
    return transparent(lambda model, *args, **kwargs: bind(found, model, type(model))(*args, **kwargs))


def _delegated(name: str, model: Any, *args: Any, **kwargs: Any) -> Any:
    """Stands in for a method that the class lacks, which a model's __getattr__ may still supply."""
    try:
        method = type(model).__getattr__(model, name)
    except AttributeError:
        return None
    return method(*args, **kwargs)


def _wrap_initialize(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def initialize(model: Any, *args: Any, **kwargs: Any) -> Any:
        global _model, _instance
        if _model is not None or len(args) != 1 or not isinstance(args[0], dict) or "model_config" not in args[0]:
            try:
                return original(model, *args, **kwargs)
            except BaseException:
                hide_our_frames()
                raise
        _model = model
        try:
            from tensorhop.stub.instance import Instance

            _instance = Instance.create(args[0])
        except Exception:
            faults.report()
        try:
            result = original(model, *args, **kwargs)
        except BaseException as error:
            _close()
            raise with_clean_traceback(error)  # noqa: B904
        try:
            if _instance is not None:
                _wrap_model(model, _instance)
                _instance.start()
        except Exception:
            faults.report()
        return result

    return initialize


def _wrap_model(model: Any, instance: Instance) -> None:
    """After initialize, which may choose an execute. On the class where possible, so the model still pickles."""
    from tensorhop.stub.execute import wrap_execute

    cls, instance.recorder.rest.model = type(model), model
    for name, wrap in (("execute", functools.partial(wrap_execute, instance.recorder)), ("finalize", _wrap_finalize)):
        if name in getattr(model, "__dict__", ()):
            own = transparent(lambda _, *args, own=vars(model)[name], **kwargs: own(*args, **kwargs))  # noqa: B008
            vars(model)[name] = functools.partial(wrap(own), model)
        elif hasattr(model, name) or name == "finalize":
            setattr(cls, name, wrap(_method(cls, name)))


def _wrap_finalize(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def finalize(model: Any, *args: Any, **kwargs: Any) -> Any:
        last = model is _model and sys._getframe().f_back is None
        try:
            return original(model, *args, **kwargs)
        except BaseException as error:
            if last:
                raise with_clean_traceback(error)  # noqa: B904
            hide_our_frames()
            raise
        finally:
            if last:
                _close()

    return finalize


def _close() -> None:
    global _instance, _model
    instance, _instance, _model = _instance, None, False
    try:
        if instance is not None:
            instance.recorder.rest.model = None
            instance.close()
    except Exception:
        faults.report()
