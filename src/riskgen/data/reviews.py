"""Gives real images the labels that a person chose for them."""

from collections.abc import Collection, Mapping

import pandas as pd

from riskgen.data.dataset import NO_LABEL, REJECTED
from riskgen.data.listing import Listing
from riskgen.data.verdicts import AS_IT_IS
from riskgen.errors import UserError


def with_reviews(
    table: pd.DataFrame,
    reviews: Mapping[str, str | None],
    listing: Listing,
    studied: Collection[int],
) -> pd.DataFrame:
    """Apply a person's reviews to the table.

    No row moves, and only rejected ones change their split.
    """
    rows = table[table["sha256"].isin(list(reviews))]
    labels, kept, known = rows["label"].copy(), pd.Series(True, rows.index), {}
    for row, image, sha256 in rows[["id", "sha256"]].itertuples(name=None):
        name = reviews[sha256]
        if name is None:
            kept[row] = False
        elif name != AS_IT_IS:
            if name not in known:
                known[name] = _label(name, listing, f"The verdict on {image} ({sha256[:12]})")
            # An image of a class that the study leaves out goes with that class.
            labels[row], kept[row] = known[name], known[name] in studied
    table = table.assign(given_label=table["label"], reviewed=False)
    table.loc[rows.index, "label"] = labels
    table.loc[rows.index, "reviewed"] = ~kept | (labels != NO_LABEL)
    table.loc[rows.index[~kept], ["split", "fitting"]] = REJECTED, False
    return table


def about_reviews(*tables: pd.DataFrame) -> list[str]:
    rows = pd.concat([table[table["reviewed"]] for table in tables])
    rejected = rows["split"] == REJECTED
    changed = ~rejected & (rows["label"] != rows["given_label"])
    note = (
        f"Your verdicts cover {len(rows)} real images: {changed.sum()} have a new label and "
        f"{rejected.sum()} are left out."
    )
    return [note] if len(rows) else []


def _label(name: str, listing: Listing, subject: str) -> int:
    try:
        return listing.keys.index(listing.find(name))
    except UserError as error:
        raise UserError(f"{subject}: {error}") from None
