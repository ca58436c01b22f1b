"""The one exception that is shown to users without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """This is a problem in the user's files or settings.

    The message names the cause and the fix.
    """


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that points from a mistyped word to the nearest valid one."""

    def folded(text: str) -> str:
        return " ".join(sorted(text.casefold().split()))

    by_folded = {folded(choice): choice for choice in choices}
    if nearest := get_close_matches(folded(word), by_folded, n=1, cutoff=0.5):
        return f"Did you mean '{by_folded[nearest[0]]}'?"
    return f"Valid here: {some(by_folded.values(), most=20) or 'nothing'}."


def some(items: Iterable[object], most: int = 5) -> str:
    """Join the first few items, for a message."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest
