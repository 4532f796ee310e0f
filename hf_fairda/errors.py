"""The one error that users see without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class FairDAError(ValueError):
    """A problem with the user's input or setup. The message names the cause and the fix."""


def unknown_name(kind: str, name: str, choices: Iterable[str]) -> FairDAError:
    """An error for a misspelt name, with the nearest choice or, when none is near, the choices."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if near := get_close_matches(name.lower(), by_lower_case, n=1):
        return FairDAError(f"Unknown {kind} '{name}'. Did you mean '{by_lower_case[near[0]]}'?")
    listed = f" Choose from: {', '.join(by_lower_case.values())}." if 0 < len(by_lower_case) <= 30 else ""
    return FairDAError(f"Unknown {kind} '{name}'.{listed}")
