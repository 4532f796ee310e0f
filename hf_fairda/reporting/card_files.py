"""The card's file names, and the lines of it that say where the model is. An upload needs no more of the card."""

import re

CARD = "README.md"
FIGURE = "per_class.svg"

_MODEL_ID = re.compile(r'^(model_id = )"[^"\n]*"[^\r\n]*', re.MULTILINE)
_TIMM_NAME = re.compile(r'^(model = timm\.create_model\()"(?:local-dir|hf-hub):[^"\n]*"', re.MULTILINE)


def point_card_at(card: str, repo_id: str) -> str:
    """The card, with usage snippets that load `repo_id`. The rest, a user's edits included, is kept."""
    card = _MODEL_ID.sub(lambda found: f'{found[1]}"{repo_id}"', card)
    return _TIMM_NAME.sub(lambda found: f'{found[1]}"hf-hub:{repo_id}"', card)
