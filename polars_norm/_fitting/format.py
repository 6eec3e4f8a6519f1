"""The parameter frame: writing a fit as one, and reading one that can be trusted."""

from __future__ import annotations

import json
from typing import Any

import polars as pl

from polars_norm._fitting.model import Model, Step
from polars_norm._fitting.schema import (
    FIELDS,
    NUMBERS,
    VERSION,
    conform,
    is_constant,
    refusal,
    stored_name,
    text_length,
)
from polars_norm._methods import METHODS, Method
from polars_norm._numerics import np
from polars_norm._scopes.columns import frame_of, numbered_names
from polars_norm._scopes.table import SHORT, from_block, to_block


def write(model: Model) -> pl.DataFrame:
    """Return the fit with a row per group, column and step, in that order."""
    steps, groups = model.steps, model.groups
    place = {name: i for i, name in enumerate(model.columns)}
    names = [name for step in steps for name in step.columns]
    owner = np.repeat(np.arange(len(steps)), [len(step.columns) for step in steps])
    position = np.array([place[name] for name in names])
    order = np.lexsort((np.array([step.index for step in steps])[owner], position))
    group, cell = np.nonzero(np.vstack([step.listed for step in steps])[order].T)
    cell = order[cell]
    flat = cell * steps[0].listed.shape[1] + group

    def per_step(values: list[Any]) -> pl.Series:
        return _spread(values, owner[cell])

    keys = json.dumps({s.name: type(s.dtype).__name__ for s in groups}, ensure_ascii=False)
    key_columns = [s[group].alias(stored_name(s.name)) for s in groups]
    lengths = np.array([len(name.encode()) for name in names])[cell]
    fields = {
        "column": _spread(names, cell),
        "method": per_step([step.method.name for step in steps]),
        "step": per_step([step.index for step in steps]),
        "position": pl.Series(position[cell]),
        "dtype": _spread([dtype for step in steps for dtype in step.dtypes], cell),
        "options": per_step([_options(step.method) for step in steps]),
        "keys": _spread([keys], cell),
        "text_length": pl.Series(lengths + text_length(groups.get_columns(), group)),
        "version": _spread([VERSION], cell),
    }
    used = [name for name in NUMBERS if any(name in step.fit for step in steps)]
    block = np.array([np.vstack([step.values(name) for step in steps]).take(flat) for name in used])
    fields |= zip(used, from_block(block, used, nan_to_null=True), strict=True)
    if any("knots" in step.fit for step in steps):
        fields["knots"] = pl.concat([_knots(step) for step in steps]).gather(flat)
    blank = pl.Series([None], dtype=pl.Float64).new_from_index(0, cell.size)
    ordered = [*FIELDS, *fields.keys() - FIELDS.keys()]
    return frame_of(key_columns + [fields.get(name, blank).alias(name) for name in ordered])


def _spread(values: list[Any], places: Any) -> pl.Series:
    """Return the values at these places. Indexing, unlike `gather`, plans no query."""
    if len(set(values)) == 1:
        return pl.Series(values[:1]).new_from_index(0, places.size)
    spread: pl.Series = pl.Series(values)[places]
    return spread


def _options(method: Method) -> str:
    return json.dumps(method.options, ensure_ascii=False)


def _knots(step: Step) -> pl.Series:
    blank = pl.Series(dtype=pl.List(pl.Float64)).clear(step.known.size)
    known = pl.Series(step.known.ravel())
    return step.fit["knots"].zip_with(known, blank) if "knots" in step.fit else blank


def read(params: pl.DataFrame) -> Model:
    """Return the fit that a parameter frame holds, or raise with the reason not to trust it."""
    if not isinstance(params, pl.DataFrame):
        raise TypeError(
            "expected the DataFrame that `fit` returns, or a `Fitted`, got "
            f"{type(params).__name__}; read a saved one with Polars, and collect a LazyFrame"
        )
    if "column" in params and params["column"].has_nulls():  # blank lines in a CSV file
        params = params.remove(pl.all_horizontal(pl.all().is_null()))
    fields, keys = conform(params)
    if not params.height:
        return Model(frame_of(keys), [], [])
    column, first_of_column = _numbered([fields["column"]], params.height)
    kind, first_of_kind = _numbered(
        [fields[n] for n in ("step", "method", "options")], params.height
    )
    group, first_of_group = _numbered(keys, params.height)
    names = fields["column"][first_of_column].to_list()
    index = fields["step"].to_numpy()
    _check_steps(fields, column * first_of_group.size + group, index)

    filled = [name for name in NUMBERS if fields[name].null_count() < params.height]
    numbers = dict(zip(filled, to_block([fields[name] for name in filled or ["n"]]), strict=False))
    steps = []
    for k, first in enumerate(first_of_kind.tolist()):
        rows = np.flatnonzero(kind == k)
        present = np.bincount(column[rows], minlength=len(names)) > 0
        table = np.full((present.sum(), first_of_group.size), -1)
        table[(present.cumsum() - 1)[column[rows]], group[rows]] = rows
        listed, method = table >= 0, _method(fields["method"][first], fields["options"][first])
        fit: dict[str, Any] = dict.fromkeys(NUMBERS, np.broadcast_to(np.nan, table.shape))
        fit |= {name: x.take(table) for name, x in numbers.items()}
        if "knots" in method.needs:
            fit["knots"] = _read_knots(fields, table, method)
        columns = [name for name, here in zip(names, present.tolist(), strict=True) if here]
        dtypes = fields["dtype"][table.max(axis=1)].to_list()
        known = _known(method, columns, fit, listed)
        steps.append(Step(method, int(index[first]), columns, dtypes, fit, listed, known))

    # Fits that were concatenated repeat positions, and then the order of the rows decides.
    positions = fields["position"][first_of_column].to_list()
    if len(set(positions) - {None}) == len(names):
        names = [name for _, name in sorted(zip(positions, names, strict=True))]
    return Model(frame_of([key[first_of_group] for key in keys]), names, steps)


def _numbered(columns: list[pl.Series], rows: int) -> tuple[Any, Any]:
    """Number the distinct rows of some columns, and find the first row of each."""
    varied = [s for s in columns if not is_constant(s)]
    if not varied:
        return np.zeros(rows, np.intp), np.zeros(1, np.intp)
    if len(varied) == 1 and rows <= SHORT and varied[0].n_unique() == rows:
        return np.arange(rows), np.arange(rows)
    plain = numbered_names(varied)
    first = plain.with_row_index().select(pl.first("index").over(plain.columns))["index"].to_numpy()
    is_first = first == np.arange(rows)
    return (is_first.cumsum() - 1)[first], np.flatnonzero(is_first)


def _check_steps(fields: dict[str, pl.Series], chain: Any, index: Any) -> None:
    """Check that the steps of each group and column count up from 0, once each."""
    length = np.bincount(chain)
    start = (length.cumsum() - length)[chain]
    stray = (index < 0) | (index >= length[chain])
    if stray.any():
        name = fields["column"][int(stray.argmax())]
        raise refusal(f"there is a gap in the steps of column `{name}`", "keep all of its rows")
    repeated = np.bincount(start + index)[start + index] > 1
    if repeated.any():
        raise refusal(
            f"it has duplicate rows for column `{fields['column'][int(repeated.argmax())]}`",
            "keep one row per group, column and step, or combine fits with `pn.merge`",
        )


def _method(name: str, options: str) -> Method:
    if name not in METHODS:
        raise refusal(
            f"it has the unknown method `{name}`", f"expected one of {', '.join(METHODS)}"
        )
    try:
        return METHODS[name](**json.loads(options))
    except (TypeError, ValueError) as error:
        raise refusal(f"the options of `{name}` are damaged ({error})") from None


def _read_knots(fields: dict[str, pl.Series], table: Any, method: Method) -> pl.Series:
    if "knots" not in fields:
        raise refusal(f"the field `knots`, which `{method.name}` needs, is missing")
    knots = fields["knots"].gather(table.ravel().clip(0))
    values = pl.element()
    ascending = values.is_finite().fill_null(False) & (values >= values.shift()).fill_null(True)
    if not knots.list.agg(ascending.all()).all():
        raise refusal("the `knots` are not finite and in ascending order")
    return knots


def _known(method: Method, columns: list[str], fit: dict[str, Any], listed: Any) -> Any:
    """Return where there are parameters, and check them."""

    def check(fault: Any, cause: str) -> None:
        if fault.any():
            raise refusal(f"{cause} for column `{columns[fault.any(axis=1).argmax()]}`")

    known = listed & (fit["n"] != 0)
    for name in method.needs:
        if name == "knots":
            empty = fit[name].list.len().fill_null(0).to_numpy().reshape(known.shape) == 0
            check(known & empty, "the `knots` are missing")
        else:
            check(known & ~np.isfinite(fit[name]), f"the `{name}` is missing or not finite")
    check(known & (fit["scale"] <= 0), "the `scale` is zero or below")
    check(known & (fit["min"] > fit["max"]), "the `min` is above the `max`")
    return known
