"""The fields of the parameter frame, and restoring their dtypes after CSV or JSON."""

from __future__ import annotations

import json

import numpy as np
import polars as pl

from polars_norm._engines.columns import key_label
from polars_norm._math.operands import Array
from polars_norm._methods import Given, ZScore
from polars_norm._parameters.keys import convert, is_text

VERSION = 2

_F, _I, _S = pl.Float64, pl.Int64, pl.String
FIELDS: dict[str, type[pl.DataType]] = {
    "column": _S, "method": _S, "n": _F, "center": _F, "scale": _F, "offset": _F, "origin": _F,
    "element": _I, "step": _I, "options": _S, "dtype": _S, "missing": _F,
    "anchor": _F, "mean": _F, "std": _F, "median": _F, "spread": _F, "min": _F, "max": _F,
    "lambda": _F, "origin_rest": _F,
    "position": _I, "keys": _S, "checksum": _I, "version": _I,
}  # fmt: skip
NUMBERS = [name for name, dtype in FIELDS.items() if dtype is _F]
_BY_HAND = {
    "method": Given.name, "offset": 0.0, "origin": 0.0, "step": 0, "options": "{}",
    "dtype": "Float64", "keys": "{}", "version": VERSION,
}  # fmt: skip
_TEXT = ("String", "Categorical", "Enum")
_NEW_IN_2 = ("element", "missing", "std", "checksum")
_NEVER_NULL = ("column", "method", "step", "options", "keys", "version")


def stored_name(key: str) -> str:
    return key_label(key, [*FIELDS, "knots"])


def refusal(cause: str, fix: str = "load the frame as it was saved, or fit again") -> ValueError:
    return ValueError(f"the parameter frame cannot be used: {cause}; {fix}")


def checksum(column: pl.Series, version: int = VERSION) -> Array:
    """Return a number for each name or key, which changes if a reader makes 7 of `"007"`.

    It is the sum of the bytes of text, and 1 for a float that JSON would write as null. In
    version 1 it was the length of text.
    """
    column = column.alias("x")
    if column.dtype.is_float() and version > 1:
        return (~column.is_finite()).fill_null(False).to_numpy().astype(np.int64)
    if not is_text(column.dtype):
        return np.zeros(column.len(), np.int64)
    text = column.cast(pl.String).fill_null("")
    lengths = text.str.len_bytes().to_numpy().astype(np.int64)
    if version == 1:
        return lengths
    encoded = b"\0" + text.str.join("").item().encode()
    running = np.frombuffer(encoded, np.uint8).cumsum(dtype=np.int64)
    return np.asarray(np.diff(running[lengths.cumsum()], prepend=0))


def is_constant(column: pl.Series) -> bool:
    return column.equals(column.new_from_index(0, column.len()))


def _layouts(keys: pl.Series) -> list[dict[str, str]]:
    """Return the distinct values of the field `keys`: each key's name, and that of its dtype."""
    distinct = keys.head(1) if keys.is_empty() or is_constant(keys) else keys.unique().sort()
    try:
        return [dict(json.loads(text)) for text in distinct if text is not None]
    except (TypeError, ValueError):
        raise refusal("the field `keys` is damaged") from None


def conform(params: pl.DataFrame) -> tuple[dict[str, pl.Series], list[pl.Series]]:
    """Return every field in its own dtype, and the keys under their own names."""
    given = dict(zip(params.columns, params.get_columns(), strict=True))
    saved = bool(given.keys() & {"version", "options", "keys", "method"})
    if "version" in given:
        versions = _restore(given["version"], _I, saved).to_numpy()  # NaN where typed by hand
        if (newest := int(np.fmax.reduce(versions, initial=VERSION))) > VERSION:
            cause = f"it has format version {newest}, newer than this release's {VERSION}"
            raise refusal(cause, "upgrade polars_norm")
        if (oldest := int(np.fmin.reduce(versions, initial=VERSION))) < 1:
            raise refusal(f"there is no format version {oldest}")
        if oldest == 1 or ("text_length" in given and "checksum" not in given):
            given = _from_version_1(given, versions == 1)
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


def _from_version_1(given: dict[str, pl.Series], old: Array) -> dict[str, pl.Series]:
    """Add the fields that are new in version 2. Rows of both versions may be in one frame."""
    given = dict(given)
    layouts = _layouts(given["keys"]) if "keys" in given else []
    for name in _NEW_IN_2:
        if name in given and layouts and name in layouts[0] and f"key:{name}" not in given:
            given[f"key:{name}"] = given.pop(name)  # a key whose name a field has taken
        elif name in given and old.all():  # a column of the user's own
            del given[name]
    blank = pl.Series(dtype=_F).clear(old.size)
    fields = {name: _restore(given.get(name, blank), FIELDS[name], True) for name in _NEW_IN_2}
    if given.keys() >= {"method", "spread", "text_length"}:
        is_old, z = pl.Series(old), given["method"].cast(_S).eq_missing(ZScore.name)
        fields["std"] = _restore(given["spread"], _F, True).zip_with(is_old & z, fields["std"])
        lengths = _restore(given["text_length"], _I, True)
        fields["checksum"] = lengths.zip_with(is_old, fields["checksum"])
    return given | fields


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
    layouts = _layouts(fields["keys"])
    if any(layout.keys() != layouts[0].keys() for layout in layouts):
        mixed = " and ".join(sorted({str(list(layout)) for layout in layouts}))
        raise refusal(f"it has mixed keys, {mixed}", "apply each fit separately")

    keys, retyped = [], [] if is_text(given["column"].dtype) else ["column"]
    for name, dtype in layouts[0].items():
        if stored_name(name) not in given:
            raise refusal(f"the key `{stored_name(name)}` is missing")
        key = given[stored_name(name)].alias(name)
        if dtype in _TEXT and not is_text(key.dtype):
            key = key.cast(pl.String)
            retyped.append(stored_name(name))
        elif dtype == "Float32" and key.dtype == pl.Float64 and len(layouts) == 1:
            key = key.cast(pl.Float32)
        elif dtype == "Date" and is_text(key.dtype):
            key = convert(key, pl.Date())
        keys.append(key)
    floats = [
        key.name for key in keys if layouts[0][key.name].startswith("Float") and key.has_nulls()
    ]
    if retyped or floats:
        counted = [key for key in keys if layouts[0][key.name] in _TEXT or key.dtype.is_float()]
        old, new = (sum(checksum(s, v) for s in [fields["column"], *counted]) for v in (1, 2))
        found = np.where(fields["version"].to_numpy() == 1, old, new)
        changed = (fields["checksum"].fill_null(pl.Series(found)).to_numpy() != found).any()
        if changed and retyped:
            overrides = ", ".join(f"{name!r}: pl.String" for name in retyped)
            raise refusal(
                f"the text in {', '.join(f'`{name}`' for name in retyped)} was read as numbers or "
                'Booleans, which changed it, as "007" becomes 7',
                f"read it with schema_overrides={{{overrides}}}, or save as Parquet",
            )
        if changed and (fields["checksum"].to_numpy() - found).max() in range(1, len(floats) + 1):
            raise refusal(f"a NaN or infinite key in `{floats[0]}` became null", "save as Parquet")
    return keys
