"""Hugging Face parquet files, named after their split."""

import json
from collections.abc import Iterator
from pathlib import Path

from riskgen.data.layouts.headings import group_column, group_of
from riskgen.data.layouts.tags import check_one_label_each
from riskgen.data.listing import Entry, Listing, split_named_in
from riskgen.errors import UserError, some
from riskgen.study.datasets import DatasetSpec


def parquet(path: Path, spec: DatasetSpec) -> Listing | None:
    files = [path] if path.suffix == ".parquet" else []
    files = files or sorted([*path.glob("[!.]*.parquet"), *path.glob("[!.]*/[!.]*.parquet")])
    if not files:
        return None
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        schemas = [pq.read_schema(file) for file in files]
    except pa.ArrowInvalid as error:
        raise UserError(f"{path} has a damaged parquet file: {error}") from None
    metadata = json.loads((schemas[0].metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})

    def column(kind: str, setting: str, given: str | None, usual: tuple[str, ...]) -> str:
        typed = [name for name, feature in features.items() if feature.get("_type") == kind]
        options = [given] if given else typed if len(typed) == 1 else list(usual)
        for name in options:
            if name in schemas[0].names:
                return name
        raise UserError(f"{files[0]}: set `{setting}` to one of {some(schemas[0].names)}.")

    image = column("Image", "file_column", spec.file_column, ("image", "img"))
    label = column("ClassLabel", "label_column", spec.label_column, ("label", "fine_label"))
    at = group_column(schemas[0].names, spec.group_column, files[0])
    grouping = "" if at is None or schemas[0].names[at] == label else schemas[0].names[at]
    names = features.get(label, {}).get("names")
    if names is None:
        values = {value for file in files for value in pq.read_table(file, columns=[label])[0]}
        keys = [str(value) for value in sorted(value.as_py() for value in values)]
        check_one_label_each(dict.fromkeys(keys, "an image"), path)
    else:
        # ImageNet's list repeats a name, and a key must be unique.
        keys = [name if names.count(name) == 1 else f"{name} {at}" for at, name in enumerate(names)]

    def entries() -> Iterator[Entry]:
        for file in files:
            split = split_named_in(f"{file.stem} {file.parent.name}")
            columns = [image, label, *filter(None, [grouping])]
            batches = pq.ParquetFile(file).iter_batches(64, columns=columns)
            for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
                place = f"{file.relative_to(path) if path.is_dir() else file.name}#{number}"
                if row[label] in (None, -1):
                    raise UserError(f"{place} has no label. Leave that file out of {path}.")
                key = str(row[label]) if names is None else keys[row[label]]
                content = row[image]["bytes"] or file.parent / row[image]["path"]
                yield Entry(place, key, content, split, group=group_of(str(row.get(grouping))))

    # The hub's CIFAR-100 misspells one name, which would corrupt its prompt.
    spelled = {"cra": "crab"} if len(keys) == 100 else {}
    return Listing(keys, entries, files, names=spelled, grouping=grouping)
