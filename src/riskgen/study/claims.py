"""The keys of a claim, which compares some cells of a table with others."""

from typing import Literal, NamedTuple

from pydantic import Field

from riskgen.errors import UserError, suggest
from riskgen.study.exhibits import Measure, Pick, TableSpec, leaves
from riskgen.study.schema import Names, NonNegative, Positive, Settings


class Place(NamedTuple):
    """A place is one cell of a table: the labels of its row and column, and what it shows."""

    row: tuple[str, ...]
    column: tuple[str, ...]
    pick: Pick

    @property
    def labels(self) -> set[str]:
        return {*self.row, *self.column, " / ".join(self.row), " / ".join(self.column)}


class Claim(Settings):
    """A claim says that the cells under the label `of` are higher or lower than those of `than`."""

    table: str
    of: str
    are: Literal["higher", "lower"] = "higher"
    than: str
    within: Names = Field(default_factory=list)  # only cells with one of these labels count
    measure: Measure | None = None  # in place of the cells' own
    margin: NonNegative = 0.0  # by which the first cells may fall short
    times: Positive = 1.0

    def pairs(self, table: TableSpec, place: str) -> list[tuple[Place, Place]]:
        """Pair each of the first cells with its rival, in the table's order."""
        cells = [
            Place(row, column, pick.merged(Pick(measure=self.measure)))
            for (row, _), picks in zip(leaves(table.rows), table.cells(), strict=True)
            for (column, _), pick in zip(leaves(table.columns), picks, strict=True)
        ]
        known = sorted({label for cell in cells for label in cell.labels})
        for label in {self.of, self.than, *self.within} - set(known):
            raise UserError(f"{place}: {self.table} has no '{label}'. {suggest(label, known)}")
        cells = [cell for cell in cells if not self.within or cell.labels & set(self.within)]
        ours, theirs = ([c for c in cells if label in c.labels] for label in (self.of, self.than))
        if not ours or len(ours) != len(theirs):
            raise UserError(f"{place}: {len(ours)} cells cannot be paired with {len(theirs)}.")
        if len(measures := {str(cell.pick.measure) for cell in (*ours, *theirs)}) > 1:
            mixed = " and ".join(sorted(measures))
            raise UserError(f"{place}: its cells show {mixed}. Choose one with `within`.")
        return list(zip(ours, theirs, strict=True))
