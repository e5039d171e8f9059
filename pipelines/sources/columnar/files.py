"""Reading the columns of one Parquet or Arrow file, with pyarrow."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from fastaug.common import extras
from fastaug.pipelines.decode.picture import naming
from fastaug.pipelines.sources.layout.names import suffix_of
from fastaug.pipelines.sources.parts import Part

PARQUET, ARROW = (".parquet", ".pq"), (".arrow", ".feather")
SUFFIXES = (*PARQUET, *ARROW)
_BUFFER = 1 << 16  # with one, a column is read page by page however large its row group is
_ROWS = 32


def is_parquet(part: Part) -> bool:
    return suffix_of(part.name.partition("?")[0]) not in ARROW


def parquet_file(file: Any) -> Any:
    from pyarrow import parquet

    return parquet.ParquetFile(file, buffer_size=_BUFFER, pre_buffer=False)


def row_group(file: Any, group: int, column: str) -> Iterator[Any]:
    """One column of a row group, a few rows at a time."""
    for batch in file.iter_batches(_ROWS, [group], [column], use_threads=False):
        yield batch.column(0)


def arrow_batches(file: Any) -> tuple[Any, Iterator[Any]]:
    """The schema and the record batches. Hugging Face writes Arrow's stream format, and Feather does not."""
    from pyarrow import ipc

    is_stream = file.read(6) != b"ARROW1"
    file.seek(0)
    if is_stream:
        return (stream := ipc.open_stream(file)).schema, iter(stream)
    reader = ipc.open_file(file)
    return reader.schema, map(reader.get_batch, range(reader.num_record_batches))


def schema_of(part: Part) -> Any:
    extras.require("pyarrow")
    with part.open() as file, naming(part.name):
        return parquet_file(file).schema_arrow if is_parquet(part) else arrow_batches(file)[0]


def features_of(schema: Any) -> dict[str, Any]:
    """What Hugging Face says of each column."""
    stored = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = stored.get("info", {}).get("features") or {}
    return {name: kind for name, kind in features.items() if isinstance(kind, dict)}


def image_columns(schema: Any) -> list[str]:
    """Those that hold files: Hugging Face's images, or failing those any bytes."""
    from pyarrow import types

    def holds_files(kind: Any) -> bool:
        if types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return bool(types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind))

    found = [field.name for field in schema if holds_files(field.type)]
    features = features_of(schema)
    return [name for name in found if features.get(name, {}).get("_type") == "Image"] or found


def holds_images(part: Part) -> bool:
    return bool(image_columns(schema_of(part)))


def read_columns(part: Part, columns: Sequence[str]) -> tuple[int, dict[str, list[Any]]]:
    """The number of rows, and the values of some small columns."""
    import pyarrow

    if is_parquet(part):
        with part.open() as file, naming(part.name):
            opened = parquet_file(file)
            return opened.metadata.num_rows, opened.read(list(columns), use_threads=False).to_pydict()
    count = 0
    values: dict[str, list[Any]] = {name: [] for name in columns}
    with naming(part.name), pyarrow.memory_map(part.local()) as mapped:  # so that no image is read
        for batch in arrow_batches(mapped)[1]:
            count += batch.num_rows
            for name in columns:
                values[name] += batch.column(name).to_pylist()
    return count, values
