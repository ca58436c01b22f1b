"""JSON records as the rows of a table: Hugging Face's metadata.jsonl and Label Studio's exports."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from riskgen.data.listing import composed
from riskgen.data.spreadsheet import Row
from riskgen.errors import UserError


def json_rows(path: Path) -> list[Row]:
    """Return a header, and then the records, numbered from 1."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix.lower() == ".jsonl":
            items = [json.loads(line) for line in text.split("\n") if line.strip()]
        else:
            items = json.loads(text)
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"{path} cannot be read as UTF-8 JSON: {error}.") from None
    try:
        records = [(line, each) for line, item in enumerate(items, 1) for each in _records(item)]
    except (AttributeError, KeyError, TypeError):
        raise UserError(
            f"{path} is neither a list of records nor a Label Studio export of choices."
        ) from None
    header = list(dict.fromkeys(name for _, record in records for name in record))
    rows = [(line, [_cell(record.get(name)) for name in header]) for line, record in records]
    return [(0, header), *rows]


def _records(item: Any) -> Iterator[dict[str, Any]]:
    """Yield an item's records.

    A Label Studio task gives a record for each annotation, as in its CSV export.
    """
    if not {"data", "annotations"} <= item.keys():
        yield item
        return
    done = [each for each in item["annotations"] if not each.get("was_cancelled")]
    for annotation in done or [{"result": []}]:
        choices = {
            each["from_name"]: each["value"]["choices"]
            for each in annotation["result"]
            if each["type"] == "choices"
        }
        yield item["data"] | choices | {"annotation_id": annotation.get("id")}


def _cell(value: Any) -> str:
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else composed(str(value)).strip()
