"""Tables and figures that a study lays out for itself."""

from typing import Annotated, Any, Literal

from pydantic import Field

from riskgen.study.schema import Names, Settings, Whole

Measure = Literal[
    "error",
    "accuracy",
    "clean_accuracy",
    "error_on_correct",
    "verified",
    "lasting",
    "shared",
    "agreement",
    "distinct",
    "copies",
    "diversity",
    "confusion",
    "distance",
    "kid",
    "psnr",
    "ssim",
    "linf",
    "seconds",
    "retrained",
    "retrained_unseen",
]


class Pick(Settings):
    """A pick says which results are meant. A cell merges its table's, row's and column's."""

    experiment: str | None = None
    method: str | None = None
    target: str | None = None
    classifier: str | None = None
    measure: Measure | None = None
    defended: bool | None = None
    # Added to the method's name, so that a row and a column can each pick one value of a sweep.
    swept: str | None = None

    def merged(self, other: "Pick") -> "Pick":
        keys = set(Pick.model_fields)
        ours, theirs = (each.model_dump(include=keys, exclude_none=True) for each in (self, other))
        return Pick(**ours | theirs)


class Heading(Pick):
    label: str
    parts: list["Heading"] = []  # noqa: RUF012 (pydantic copies defaults)


def leaves(headings: list[Heading]) -> list[tuple[tuple[str, ...], Pick]]:
    """Flatten nested headings into one label path and one pick for each row or column."""
    return [
        ((heading.label, *labels), heading.merged(pick))
        for heading in headings
        for labels, pick in (leaves(heading.parts) if heading.parts else [((), Pick())])
    ]


class TableSpec(Pick):
    title: str
    stub: Names = ["Method"]  # noqa: RUF012
    rows: list[Heading]
    columns: list[Heading]
    chart: str | None = None

    def cells(self) -> list[list[Pick]]:
        columns = [pick for _, pick in leaves(self.columns)]
        return [[self.merged(row).merged(c) for c in columns] for _, row in leaves(self.rows)]

    def of_lasting_failures(self) -> "TableSpec":
        """Return the same layout, where each error rate counts only the failures that last."""

        def changed(pick: dict[str, Any]) -> dict[str, Any]:
            nested = {
                k: [*map(changed, pick[k])] for k in ("rows", "columns", "parts") if k in pick
            }
            return pick | nested | ({"measure": "lasting"} if pick["measure"] == "error" else {})

        title = f"{self.title}, counting only lasting failures as errors"
        return TableSpec(**changed(self.model_dump()) | {"title": title})


class FigureSpec(Pick):
    title: str
    kind: Literal["samples", "histograms", "gradcam", "angles", "mixing-step"]
    rows: list[Heading]
    images: Annotated[Whole, Field(le=64)] = 8
