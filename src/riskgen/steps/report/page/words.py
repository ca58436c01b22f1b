"""Pieces of sentences. Each is HTML in which users' words stay text, and has a plain form."""

from collections.abc import Iterable, Sequence

from markupsafe import Markup

MOST_NAMED = 3


def say(sentence: str, *parts: object) -> Markup:
    """Fill in the braces of our own sentence."""
    return Markup(sentence).format(*parts)


def plain(sentence: Markup) -> str:
    """Return a sentence as plain text on one line, with nothing that a terminal would act on."""
    return "".join(each for each in sentence.striptags() if each.isprintable())


def listed(parts: Iterable[object]) -> Markup:
    *first, last = parts
    return (
        say("{} and {}", Markup(", ").join(map(_as_text, first)), last)
        if first
        else say("{}", last)
    )


def first_few(parts: Sequence[object]) -> Markup:
    others = [counted(len(parts) - MOST_NAMED, "other")] if parts[MOST_NAMED:] else []
    return listed([*parts[:MOST_NAMED], *others])


def _as_text(part: object) -> Markup:
    return say("{}", part)


def percent(share: float, decimals: int = 0) -> str:
    """Format a share as a percentage. 0% and 100% are kept for none and all."""
    step, shown = 10.0**-decimals, round(100 * share, decimals)
    if shown == 0 and share > 0:
        return f"<{step:.{decimals}f}%"
    if shown == 100 and share < 1:
        return f">{100 - step:.{decimals}f}%"
    return f"{shown:.{decimals}f}%"


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def points(change: float) -> str:
    """Format a change of a share in percentage points, with its sign."""
    return f"{100 * change:+.1f}".replace("-", "\N{MINUS SIGN}")
