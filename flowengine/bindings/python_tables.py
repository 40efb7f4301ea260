"""The values of pandas and NumPy as plain ones. Neither is imported unless a tool has done so."""

import sys
from typing import Any


def without_arrays(value: Any) -> Any:
    """One level of a table, an array or one of their scalars. Any other value stays as it is."""
    if pandas := sys.modules.get("pandas"):
        if value is pandas.NaT or value is pandas.NA:
            return None
        if isinstance(value, pandas.DataFrame):
            return _records(value)
        if isinstance(value, pandas.Series):
            return _series(value)
        if isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
            return list(value)
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        if value.dtype.kind in "mM" and numpy.datetime_data(value.dtype)[0] == "ns":
            value = value.astype(f"{value.dtype.kind}8[us]")  # Else `tolist` gives integers.
        elif value.dtype.kind == "f" and value.dtype != float:
            value = value.astype(str).astype(float)  # so that a float32's 0.1 stays 0.1
        return value.tolist()
    return value


def _has_labels(index: Any) -> bool:
    """False for the numbers that pandas gives to rows that have none."""
    is_numbered = index.names == [None] and index.dtype.kind == "i" and not index.hasnans
    return not (is_numbered and list(index) == list(range(len(index))))


def _column_name(label: Any) -> str:
    return ".".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)


def _records(frame: Any) -> list[dict[str, Any]]:
    if _has_labels(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    names: list[str] = []
    for name in map(_column_name, frame.columns):
        while name in names:
            name += "_"
        names.append(name)
    rows = frame.itertuples(index=False, name=None)
    return [dict(zip(names, row, strict=True)) for row in rows]


def _series(series: Any) -> Any:
    if not _has_labels(series.index):
        return list(series)
    if series.index.nlevels == 1 and series.index.is_unique:
        return dict(series.items())
    return _records(series.to_frame("value" if series.name is None else series.name))
