"""The fields of the parameter frame, and restoring their dtypes after CSV or JSON."""

from __future__ import annotations

import json
from typing import Any

import polars as pl

from polars_norm._fitting.keys import convert, is_text
from polars_norm._methods import Given
from polars_norm._scopes.columns import key_label

VERSION = 1

_F, _I, _S = pl.Float64, pl.Int64, pl.String
FIELDS: dict[str, type[pl.DataType]] = {
    "column": _S, "method": _S, "n": _F, "center": _F, "scale": _F, "offset": _F, "origin": _F,
    "step": _I, "options": _S, "dtype": _S,
    "anchor": _F, "mean": _F, "median": _F, "spread": _F, "min": _F, "max": _F, "lambda": _F,
    "origin_rest": _F,
    "position": _I, "keys": _S, "text_length": _I, "version": _I,
}  # fmt: skip
NUMBERS = [name for name, dtype in FIELDS.items() if dtype is _F]
_BY_HAND = {
    "method": Given.name, "offset": 0.0, "origin": 0.0, "step": 0, "options": "{}",
    "dtype": "Float64", "keys": "{}", "version": VERSION,
}  # fmt: skip
_NEVER_NULL = ("column", "method", "step", "options", "keys", "version")


def stored_name(key: str) -> str:
    return key_label(key, [*FIELDS, "knots"])


def refusal(cause: str, fix: str = "load the frame as it was saved, or fit again") -> ValueError:
    return ValueError(f"the parameter frame cannot be used: {cause}; {fix}")


def text_length(columns: list[pl.Series], rows: Any = slice(None)) -> Any:
    """Return the bytes of text in some rows. They change if `"007"` is read back as 7."""
    texts = (s.alias("text").cast(pl.String) for s in columns if is_text(s.dtype))
    return sum(text.str.len_bytes().fill_null(0).to_numpy()[rows] for text in texts)


def is_constant(column: pl.Series) -> bool:
    return column.equals(column.new_from_index(0, column.len()))


def _distinct(column: pl.Series) -> list[Any]:
    values = column.head(1) if column.is_empty() or is_constant(column) else column.unique().sort()
    return [value for value in values if value is not None]


def conform(params: pl.DataFrame) -> tuple[dict[str, pl.Series], list[pl.Series]]:
    """Return every field in its own dtype, and the keys under their own names."""
    given = dict(zip(params.columns, params.get_columns(), strict=True))
    saved = bool(given.keys() & {"version", "options", "keys", "method"})
    if "version" in given:
        versions = _distinct(_restore(given["version"], _I, saved))
        if max(versions, default=VERSION) > VERSION:
            cause = f"it has format version {max(versions)}, newer than this release's {VERSION}"
            raise refusal(cause, "upgrade polars_norm")
        if min(versions, default=VERSION) < 1:
            raise refusal(f"there is no format version {min(versions)}")
    for name in FIELDS if saved else ("column", "center", "scale"):
        if name not in given:
            fix = "keep all that `fit` returns, or type just `column`, `center` and `scale`"
            raise refusal(f"the field `{name}` is missing from {params.columns}", fix)

    wanted = FIELDS if saved else ("column", "center", "scale", "offset", "origin")
    fields = {name: _restore(given[name], FIELDS[name], saved) for name in wanted if name in given}
    if not saved or fields["version"].has_nulls():
        fields = _with_defaults(fields)
    for name in _NEVER_NULL:
        if fields[name].has_nulls():
            raise refusal(f"the field `{name}` is missing in some rows")
    if "knots" in given and given["knots"].null_count() < params.height and saved:
        fields["knots"] = _restore(given["knots"], pl.List(pl.Float64), saved)
    if not params.height:
        return fields, []
    return fields, _keys(given, fields)


def _restore(field: pl.Series, dtype: pl.DataType | type[pl.DataType], saved: bool) -> pl.Series:
    source = field.dtype
    if source == dtype:
        return field
    numbers_as_text = source == pl.String and dtype in (_F, _I)  # CSV may quote a null as ""
    try:
        restored = (field.replace("", None) if numbers_as_text else field).cast(dtype)
        narrowed = saved and source in (pl.Float32, pl.Float16)
        exact = not source.is_numeric() or source.is_decimal() or dtype == pl.String
        if not narrowed and (exact or restored.cast(source).equals(field)):
            return restored
    except pl.exceptions.PolarsError:
        pass
    raise refusal(f"the field `{field.name}` is {source}, and cannot be made {dtype} without loss")


def _with_defaults(fields: dict[str, pl.Series]) -> dict[str, pl.Series]:
    """Complete the rows that were typed by hand, which are those without a version."""
    blank = {name: pl.lit(None, dtype) for name, dtype in FIELDS.items() if name not in fields}
    by_hand = pl.col("version").is_null() & pl.col("method").is_null()
    filled = {
        name: pl.col(name).fill_null(pl.when(by_hand).then(pl.lit(value, FIELDS[name])))
        for name, value in _BY_HAND.items()
    }
    return pl.DataFrame(fields).with_columns(**blank).with_columns(**filled).to_dict()


def _keys(given: dict[str, pl.Series], fields: dict[str, pl.Series]) -> list[pl.Series]:
    try:
        layouts = [dict(json.loads(text)) for text in _distinct(fields["keys"])]
    except (TypeError, ValueError):
        raise refusal("the field `keys` is damaged") from None
    if any(layout.keys() != layouts[0].keys() for layout in layouts):
        mixed = " and ".join(sorted({str(list(layout)) for layout in layouts}))
        raise refusal(f"it has mixed keys, {mixed}", "apply each fit separately")

    keys, retyped = [], [] if is_text(given["column"].dtype) else ["column"]
    for name, dtype in layouts[0].items():
        if stored_name(name) not in given:
            raise refusal(f"the key `{stored_name(name)}` is missing")
        key = given[stored_name(name)].alias(name)
        if dtype in ("String", "Categorical", "Enum") and not is_text(key.dtype):
            key = key.cast(pl.String)
            retyped.append(stored_name(name))
        elif dtype == "Float32" and key.dtype == pl.Float64 and len(layouts) == 1:
            key = key.cast(pl.Float32)
        elif dtype == "Date" and is_text(key.dtype):
            key = convert(key, pl.Date())
        keys.append(key)
    if retyped:
        was_text = [k for k in keys if layouts[0][k.name] in ("String", "Categorical", "Enum")]
        if (text_length([fields["column"], *was_text]) != fields["text_length"].to_numpy()).any():
            overrides = ", ".join(f"{name!r}: pl.String" for name in retyped)
            raise refusal(
                f"the text in {', '.join(f'`{name}`' for name in retyped)} was read as numbers, "
                'which changed it, as "007" becomes 7',
                f"read it with schema_overrides={{{overrides}}}, or save as Parquet",
            )
    return keys
