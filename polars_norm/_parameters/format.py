"""The parameter frame: writing a fit as one, and reading one that can be trusted."""

from __future__ import annotations

import json
from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_norm._engines.blocks.groups import Groups, sort_order
from polars_norm._engines.blocks.quantiles import ragged
from polars_norm._engines.blocks.table import to_columns, to_floats, to_lists
from polars_norm._engines.columns import Element, frame_of
from polars_norm._math.operands import Array, first_row
from polars_norm._methods import METHODS, Method
from polars_norm._parameters.model import Model, Step, field_of, has_parameters
from polars_norm._parameters.schema import (
    FIELDS,
    NUMBERS,
    VERSION,
    checksum,
    conform,
    is_constant,
    refusal,
    stored_name,
)


def write(model: Model) -> pl.DataFrame:
    """Return the fit with a row per group, column and step, in that order."""
    steps, groups = model.steps, model.groups
    place = {name: i for i, name in enumerate(model.columns)}
    names = [name for step in steps for name in step.columns]
    owner = np.repeat(np.arange(len(steps)), [len(step.columns) for step in steps])
    position = np.array([place[name] for name in names])
    order = np.lexsort((np.array([step.index for step in steps])[owner], position))
    by_key = sort_order(groups)
    group, cell = np.nonzero(np.vstack([step.listed for step in steps])[order].T[by_key])
    group, cell = by_key[group], order[cell]
    flat = cell * by_key.size + group

    def per_step(values: list[str] | list[int]) -> pl.Series:
        return _spread(values, owner[cell])

    keys = json.dumps({s.name: type(s.dtype).__name__ for s in groups}, ensure_ascii=False)
    key_columns = [s[group].alias(stored_name(s.name)) for s in groups]
    elements: list[int | None] = [None]
    if model.has_vectors:
        elements = [getattr(name, "position", None) for name in names]
        names = [getattr(name, "column", name) for name in names]
    sums = np.array([sum(name.encode()) for name in names])[cell]
    fields = {
        "column": _spread(names, cell),
        "method": per_step([step.method.name for step in steps]),
        "element": _spread(elements, cell).cast(pl.Int64),
        "step": per_step([step.index for step in steps]),
        "position": pl.Series(position[cell]),
        "dtype": _spread([dtype for step in steps for dtype in step.dtypes], cell),
        "options": per_step([json.dumps(s.method.options, ensure_ascii=False) for s in steps]),
        "keys": _spread([keys], cell),
        "checksum": pl.Series(sums + sum(checksum(key)[group] for key in groups)),
        "version": _spread([VERSION], cell),
    }
    used = [name for name in NUMBERS if any(name in step.fields for step in steps)]
    block = np.hstack([[step.values(name) for name in used] for step in steps])
    block = block.reshape(len(used), -1).take(flat, axis=1)
    fields |= zip(used, to_columns(block, used), strict=True)
    if any("knots" in step.fields for step in steps):
        fields["knots"] = pl.concat([_knots(step) for step in steps]).gather(flat)
    blank = pl.Series([None], dtype=pl.Float64).new_from_index(0, cell.size)
    ordered = [*FIELDS, *fields.keys() - FIELDS.keys()]
    return frame_of(key_columns + [fields.get(name, blank).alias(name) for name in ordered])


def _spread(values: Sequence[str | int | None], places: Array) -> pl.Series:
    """Return the values at these places. Indexing, unlike `gather`, plans no query."""
    if len(set(values)) == 1:
        return pl.Series(values[:1]).new_from_index(0, places.size)
    spread: pl.Series = pl.Series(values)[places]
    return spread


def _knots(step: Step) -> pl.Series:
    blank = pl.Series(dtype=pl.List(pl.Float64)).clear(step.known.size)
    if "knots" not in step.fields or not step.known.any():
        return blank
    runs = step.fields["knots"].ravel()
    sizes = np.fromiter(map(len, runs), np.int64, runs.size)
    lists = to_lists(pl.Series(np.concatenate([*runs])), sizes)
    return lists.zip_with(pl.Series(step.known.ravel()), blank)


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
    column, first_of_column = _numbered([fields["column"], fields["element"]], params.height)
    kind, first_of_kind = _numbered(
        [fields[n] for n in ("step", "method", "options")], params.height
    )
    group, first_of_group = _numbered(keys, params.height)
    names = fields["column"][first_of_column].to_list()
    if fields["element"].count():
        pairs = zip(names, fields["element"][first_of_column], strict=True)
        names = [name if position is None else Element(name, position) for name, position in pairs]
    index = fields["step"].to_numpy()
    _check_steps(fields, column * first_of_group.size + group, index)

    filled = [name for name in NUMBERS if fields[name].null_count() < params.height]
    numbers = dict(zip(filled, to_floats([fields[name] for name in filled or ["n"]]), strict=False))
    steps = []
    for k, first in enumerate(first_of_kind.tolist()):
        rows = np.flatnonzero(kind == k)
        present = np.bincount(column[rows], minlength=len(names)) > 0
        table = np.full((present.sum(), first_of_group.size), -1)
        table[(present.cumsum() - 1)[column[rows]], group[rows]] = rows
        listed, method = table >= 0, _method(fields["method"][first], fields["options"][first])
        fit = {name: x.take(table) for name, x in numbers.items()}
        if "knots" in method._statistics:
            fit["knots"] = _read_knots(fields, table)
        columns = [name for name, here in zip(names, present.tolist(), strict=True) if here]
        dtypes = fields["dtype"][table.max(axis=1)].to_list()
        known = listed & has_parameters(method, fit.get("n", np.full(1, np.nan)))
        steps.append(Step(method, int(index[first]), columns, dtypes, fit, listed, known))
        _check_parameters(steps[-1])

    # Fits that were concatenated repeat positions, and then the order of the rows decides.
    positions = fields["position"][first_of_column].to_list()
    if len(set(positions) - {None}) == len(names):
        names = [name for _, name in sorted(zip(positions, names, strict=True))]
    return Model(frame_of([key[first_of_group] for key in keys]), names, steps)


def _numbered(columns: list[pl.Series], rows: int) -> tuple[Array, Array]:
    """Number the distinct rows of some columns, and find the first row of each."""
    varied = [s for s in columns if not is_constant(s)]
    if len(varied) == 1 and rows <= 10_000 and varied[0].alias("x").n_unique() == rows:
        return np.arange(rows), np.arange(rows)
    groups = Groups.of(varied, rows)
    return groups.numbers, groups.firsts


def _check_steps(fields: dict[str, pl.Series], chain: Array, index: Array) -> None:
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
        known = ", ".join(other for other in METHODS if "." not in other)
        raise refusal(
            f"it has the unknown method `{name}`",
            f"expected one of {known}, or import the module that defines it",
        )
    try:
        return METHODS[name](**json.loads(options))
    except (TypeError, ValueError) as error:
        raise refusal(f"the options of `{name}` are damaged ({error})") from None


def _read_knots(fields: dict[str, pl.Series], table: Array) -> Array:
    knots = fields.get("knots", pl.Series(dtype=pl.List(pl.Float64)).clear(int(table.max()) + 1))
    knots = knots.gather(table.ravel().clip(0))
    sizes = knots.list.len().fill_null(0).to_numpy().astype(np.intp)
    flat = knots.explode(empty_as_null=False, keep_nulls=False).to_numpy()
    starts = sizes.cumsum() - sizes
    if not (
        np.isfinite(flat).all() and np.isin(np.flatnonzero(np.diff(flat) < 0) + 1, starts).all()
    ):
        raise refusal("the `knots` are not finite and in ascending order")
    return ragged(flat, starts, sizes, table)


def _check_parameters(step: Step) -> None:
    def check(fault: Array, cause: str) -> None:
        if (fault := fault & step.known).any():
            raise refusal(f"{cause} for column `{step.columns[first_row(fault)]}`")

    method = step.method
    statistics = [*map(field_of, method._statistics), "anchor"] if method._statistics else []
    for name in method._stored or statistics:
        if name == "knots":
            check(np.vectorize(len)(step.fields[name]) == 0, "the `knots` are missing")
        else:
            check(~np.isfinite(step.values(name)), f"the `{name}` is missing or not finite")
    check(step.values("scale") <= 0, "the `scale` is zero or below")
    check(step.values("min") > step.values("max"), "the `min` is above the `max`")
