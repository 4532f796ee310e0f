"""A model's classes: those of all its sources, those that target labels add, and `unknown`."""

import re
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches

from hf_fairda.data.labels import UNKNOWN, are_ids, class_key, present_classes, unknown_id
from hf_fairda.errors import FairDAError, listed

_AS_CLOSE_AS_A_TYPO = 0.85
_DIGITS, _WORD = re.compile(r"\d+"), re.compile(r"\w+")


def joint_classes(sources: Sequence[Sequence[str]]) -> list[str]:
    """Matched by name, and spelt as in the first source that has them."""
    if len(sources) <= 1:
        return [name for names in sources for name in names]
    if len(set(map(are_ids, sources))) > 1:
        numbered = next(names for names in sources if are_ids(names))
        raise FairDAError(f"One source numbers its classes ({listed(numbered)}), and another names them. Use names.")
    joint = present_classes({class_key(name): name for names in reversed(sources) for name in names}.values())
    if len(joint) < 2:
        raise FairDAError(f"The sources have only the class '{joint[0]}'. Add another class.")
    return joint


def extended_classes(names: Sequence[str], taught: Sequence[str], open_set: bool) -> list[str]:
    """The classes so far keep their ids. New ones among the `taught` labels follow, and `unknown` is the last."""
    keys, uses = set(map(class_key, names)), Counter(map(class_key, taught))
    new = present_classes({class_key(name): name for name in reversed(taught) if class_key(name) not in keys}.values())
    if new and are_ids(new) and not any(name.isdecimal() for name in names):
        raise FairDAError(f"--target_labels has numbers ({listed(new)}), but the classes have names. Write the names.")
    spellings = {class_key(name): name for name in (UNKNOWN, *names, *(one for one in new if uses[class_key(one)] > 1))}
    for key, name in ((class_key(name), name) for name in new if class_key(name) not in spellings):
        # Or a class with a remark, as in `cat?` and `cat or dog`.
        words = [word for word in map(class_key, _WORD.findall(name)) if word in spellings and not word.isdecimal()]
        near = get_close_matches(key, spellings, 1, _AS_CLOSE_AS_A_TYPO) or words
        if near and _DIGITS.sub("", near[0]) != _DIGITS.sub("", key):
            raise FairDAError(
                f"--target_labels has the class '{name}' once. Did you mean '{spellings[near[0]]}'? If it is a new "
                "class, label a second image of it."
            )
    needs_unknown = (open_set or UNKNOWN in uses) and unknown_id(names) is None
    return [*names, *(name for name in new if class_key(name) != UNKNOWN), *[UNKNOWN] * needs_unknown]
