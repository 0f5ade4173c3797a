"""A hook in place of a method of someone else's class."""

from __future__ import annotations

from typing import Any, Callable

Hook = Callable[..., Any]


class Patch:
    def __init__(self, owner: Any, name: str, make_hook: Callable[[Any], Hook]) -> None:
        self._owner, self._name, self._make_hook = owner, name, make_hook
        self._hook: Hook | None = None
        self._covered: Any = None
        self._is_laid = False

    def lay(self) -> None:
        """Does nothing where this Triton lacks the class or the method."""
        found = vars(self._owner).get(self._name) if self._owner is not None else None
        if self._is_laid or found is None:
            return
        if self._hook is None or found is not self._covered:
            original = getattr(self._owner, self._name)
            self._hook, self._covered = self._make_hook(original), found
            self._hook.__name__, self._hook.__doc__ = self._name, original.__doc__
        setattr(self._owner, self._name, self._hook)
        self._is_laid = True

    def lift(self) -> None:
        """It stays if other code has patched the method since, and so calls it."""
        if self._is_laid and vars(self._owner).get(self._name) is self._hook:
            setattr(self._owner, self._name, self._covered)
            self._is_laid = False
