"""Defines what counts as a failure: an error, then verified, then lasting or shared."""

from collections.abc import Collection

import pandas as pd

from riskgen.data.verdicts import ACCEPT


def with_failures(
    records: pd.DataFrame, verdicts: dict[str, str], target: str, unseen: Collection[str]
) -> pd.DataFrame:
    """Mark each scored record. `unseen` names the classifiers that the method never saw.

    A person's verdict stands in for the judge's. What nothing has checked is NA.
    `failure` is what the report looks into: new errors whose label nobody has rejected.
    """
    verdict = records["sha256"].map(lambda image: verdicts.get(image, ""))
    judged = records["judge"] == records["label"]
    # A judge that cannot give the classifier's answer keeps the label for want of a choice.
    judged = judged.mask(judged.fillna(False) & ~records["weighed"])
    kept = judged.mask(verdict != "", verdict == ACCEPT)
    wrong = records["prediction"] != records["label"]
    newly_wrong = wrong & (records["source_prediction"] == records["label"]).fillna(True)
    verified = (newly_wrong & kept).mask(kept.isna())

    def in_any(rows: "pd.Series[bool]") -> "pd.Series[bool]":
        return records["sample_id"].isin(records["sample_id"][rows])

    is_target, is_unseen = records["classifier"] == target, records["classifier"].isin(unseen)
    fools_another = wrong.where(is_unseen, in_any(wrong & is_unseen))
    shared = (in_any(verified.fillna(False) & is_target) & fools_another).astype("boolean")
    comparable = kept.notna() & (is_unseen | (is_target & bool(unseen)))
    return records.assign(
        verdict=verdict,
        kept=kept,
        verified=verified,
        lasting=(verified & records["stays_wrong"]).mask(
            kept.isna() | records["stays_wrong"].isna()
        ),
        shared=shared.where(comparable),
        failure=(newly_wrong & kept.fillna(True)).astype(bool),
    )


def outcomes(records: pd.DataFrame) -> dict[str, "pd.Series[bool]"]:
    """Tell which of the records that `with_failures` marked are of each kind."""
    wrong, failure, kept = (
        records["prediction"] != records["label"],
        records["failure"],
        records["kept"],
    )
    already = wrong & (records["source_prediction"] != records["label"]).fillna(False)
    kinds = {
        "all": pd.Series(True, records.index),
        "right": ~wrong,
        "wrong": wrong,
        "already": already,
        "rejected": wrong & ~already & ~failure,
        "failures": failure,
        "unchecked": failure & kept.isna(),
        "copies": records["copy_of"] != "",
        **{step: records[step].fillna(False) for step in ("verified", "lasting", "shared")},
    }
    return {kind: chosen.astype(bool) for kind, chosen in kinds.items()}
