"""The one error that users see without a traceback, and the wording that messages share."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_MOST_CHOICES_LISTED = 30


class FairDAError(ValueError):
    """Report a problem with the input or the setup.

    Args:
        message: The cause and the fix. Control characters, which a file's name may bring, are spelt out.

    Example:
        >>> try:
        ...     load_domain("no-such-folder")
        ... except FairDAError as error:
        ...     print(error)
    """

    def __init__(self, message: str = "") -> None:
        super().__init__("\n".join(map(printable, message.split("\n"))))


def unknown_name(kind: str, name: str, choices: Iterable[str]) -> FairDAError:
    """Make the error for a misspelt name, with the nearest choice or, when none is near, the choices."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if near := get_close_matches(name.lower(), by_lower_case, n=1):
        return FairDAError(f"Unknown {kind} '{name}'. Did you mean '{by_lower_case[near[0]]}'?")
    few = 0 < len(by_lower_case) <= _MOST_CHOICES_LISTED
    return FairDAError(f"Unknown {kind} '{name}'." + f" Choose from: {', '.join(by_lower_case.values())}." * few)


def printable(text: str) -> str:
    """Spell out control characters: in a name they would drive a terminal, break a table or void an SVG."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def listed(names: Sequence[str], limit: int = 5) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return printable(", ".join(names[:limit]) + more)


def counted(count: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{count:,} {noun if count == 1 else plural}"
