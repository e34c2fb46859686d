"""An error that a command can word in its own terms, since it has flags and files where Python has arguments."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Setting:
    """An option that a message asks the user to give, with its value where that is known."""

    name: str
    value: Any = None

    def __str__(self) -> str:
        return f"{self.name}={'' if self.value is None else repr(self.value)}"


@dataclass(frozen=True)
class Name:
    """An argument or a class that a message speaks of."""

    name: str

    def __str__(self) -> str:
        return self.name


class WordedError(ValueError):
    """A message made of text, settings and names. It prints in Python's terms."""

    def __init__(self, *parts: str | Setting | Name) -> None:
        super().__init__("".join(map(str, parts)))
        self.parts = parts

    def worded(self, wording: Callable[[Setting | Name], str]) -> str:
        return "".join(part if isinstance(part, str) else wording(part) for part in self.parts)
