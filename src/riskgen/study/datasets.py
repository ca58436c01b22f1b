"""The keys of a dataset in a study file."""

from typing import Annotated, Literal

from pydantic import Field

from riskgen.study.classifiers import ClassifierSpec
from riskgen.study.schema import (
    Count,
    Names,
    Settings,
    Share,
    Whole,
)


class DatasetSpec(Settings):
    path: str
    unlabelled: str | None = None
    attribute: str | None = None
    file_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    image_folder: str | None = None
    bits: Annotated[Whole, Field(ge=8, le=16)] | None = None
    categories: Names | None = None
    prompts: dict[str, str] = Field(default_factory=dict)
    domains: bool | None = None
    train_domains: Names | None = None
    holdout: dict[Literal["val", "test"], Share] = Field(default_factory=dict)
    limit: dict[Literal["train", "val", "test", "unseen"], Count] = Field(default_factory=dict)
    exclude: Names = Field(default_factory=list)
    duplicates: Literal["stop", "drop"] = "drop"
    new_to_model: bool = False
    judge: str | ClassifierSpec | None = Field("auto", union_mode="left_to_right")
    second_judge: str | ClassifierSpec | None = Field("auto", union_mode="left_to_right")
    holder: str | ClassifierSpec | None = Field("auto", union_mode="left_to_right")

    shorthand = "path"
