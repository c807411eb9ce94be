"""A spec as a scikit-learn estimator. This module needs the `sklearn` extra."""

from __future__ import annotations

import inspect
import os
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial, update_wrapper
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d, validate_data

from maxentdsl import api
from maxentdsl.errors import DataError, MaxentError, Source, SpecError, did_you_mean
from maxentdsl.job import Functions
from maxentdsl.results.outputs import predictions
from maxentdsl.semantics.values.array import show
from maxentdsl.syntax import parse, read_spec, spec_source, tree
from maxentdsl.tables import like, open_table
from maxentdsl.tables.column import library

__all__ = ["MaxentClassifier", "MaxentRegressor"]

CHECKED_ROWS = 500  # on which a classifier's direction is checked
FAULTY = (MaxentError, TypeError, AttributeError)  # from bad arguments, which only `fit` may refuse


class _Outline(NamedTuple):
    """What can be told of a spec without its data."""

    params: list[str]
    supplied: list[str]  # the tables with no file
    predictions: list[str]
    words: set[str]  # every name, and every field with its dot


@lru_cache(maxsize=16)
def _outline(name: str, text: str) -> _Outline:
    statements = parse(Source(name, text))
    return _Outline(
        [each.name.name for each in statements if isinstance(each, tree.Param)],
        [each.name.name for each in statements if isinstance(each, tree.Data) and each.value is None],
        [each.name.name for each in statements if isinstance(each, tree.Definition) and each.kind == "predict"],
        set(_words(statements)),
    )


def _words(value: object) -> Iterator[str]:
    if isinstance(value, tree.Name | tree.Field):
        yield "." * isinstance(value, tree.Field) + value.name
    for part in vars(value).values() if isinstance(value, tree.Node) else value if isinstance(value, tuple) else ():
        yield from _words(part)


def _with(columns: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    for name in (name for name in fields if name in columns):
        raise DataError(
            f"X has a column `{name}`, and the estimator adds a field of that name", hint="Rename or drop it."
        )
    return columns | fields


class _WeightsIfRead:
    """Hides `sample_weight` from `fit`'s signature, which scikit-learn inspects, unless the spec reads that field."""

    def __init__(self, fit: Callable[..., Any]) -> None:
        self.fit = fit

    def __get__(self, estimator: _Estimator | None, owner: type | None = None) -> Callable[..., Any]:
        if estimator is None:
            return self.fit
        bound: Any = partial(self.fit, estimator)
        parameters = dict(inspect.signature(bound).parameters)
        with suppress(*FAULTY):
            if ".sample_weight" not in estimator._outline().words:
                del parameters["sample_weight"]
        bound.__signature__ = inspect.Signature(list(parameters.values()))
        return update_wrapper(bound, self.fit)


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        spec: api.PathLike,
        *,
        params: Mapping[str, Any] | None = None,
        data: Mapping[str, Any] | None = None,
        functions: Functions | None = None,
        table: str | None = None,
        target: str = "y",
        solver: str = "auto",
        tol: float = 1e-6,
        time_limit: float | None = None,
    ) -> None:
        self.spec, self.params, self.data, self.functions = spec, params, data, functions
        self.table, self.target, self.solver, self.tol, self.time_limit = table, target, solver, tol, time_limit

    def _is_file(self) -> bool:
        return isinstance(self.spec, os.PathLike) or bool(re.fullmatch(r".*\.med", self.spec))

    def _outline(self) -> _Outline:
        source = read_spec(self.spec) if self._is_file() else spec_source("<spec>", str(self.spec))
        return _outline(source.name, source.text)

    def _tunable(self) -> list[str]:
        return [name for name in self._outline().params if name not in self._get_param_names()]

    def _predicts(self, name: str) -> bool:
        """Once fitted, the estimator needs the spec's file no more."""
        return name in (self._fitted if hasattr(self, "solution_") else self._outline()).predictions

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """If `deep`, also each `param` of the spec, which is None while the spec's own value stands."""
        params: dict[str, Any] = super().get_params(deep=False)
        with suppress(*FAULTY):
            params |= {name: (self.params or {}).get(name) for name in self._tunable()} if deep else {}
        return params

    def set_params(self, **params: Any) -> Self:
        """Sets the estimator's own arguments, and by their names the spec's `param`s."""
        own = self._get_param_names()
        super().set_params(**{name: value for name, value in params.items() if name in own})
        if given := {name: value for name, value in params.items() if name not in own}:
            known = self._tunable()
            for name in (name for name in given if name not in known):
                hint = did_you_mean(name, known + own) or f"There are {', '.join(known + own)}."
                raise ValueError(f"the spec has no `param {name}`, nor the estimator such an argument. {hint}")
            self.params = {name: value for name, value in {**(self.params or {}), **given}.items() if value is not None}
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        with suppress(*FAULTY):
            tags.input_tags.allow_nan = "missing" in self._outline().words
        return tags

    def _rows(self, X: Any, *, reset: bool) -> dict[str, Any]:
        """A data frame's columns by name, and all of them as one vector if the spec uses that."""
        words = self._fitted.words
        if library(X) not in ("pandas", "polars", "pyarrow") or len(getattr(X, "shape", ())) != 2:
            finite = "allow-nan" if "missing" in words else True
            X = validate_data(self, X, reset=reset, dtype=np.float64, ensure_all_finite=finite, accept_sparse="csr")
            return {"inputs": X, **dict(zip(getattr(self, "feature_names_in_", ()), X.T, strict=False))}
        validate_data(self, X, reset=reset, skip_check_array=True)
        table = open_table(X, "X")
        columns = dict(zip(table.names, table.originals, strict=True))
        if ".inputs" in words:
            if texts := [name for name in table.names if table.column(name).levels is not None]:
                hint = "Encode it first, or read the columns by name."
                raise DataError(f"`.inputs` needs numbers, and the column `{texts[0]}` of X holds text", hint=hint)
            return _with(columns, {"inputs": np.column_stack([table.column(name).values for name in table.names])})
        return columns

    def _begin(self, y: Any, *needed: str) -> None:
        self.__dict__.pop("solution_", None)
        self._fitted = self._outline()
        if not set(needed) & set(self._fitted.predictions):
            raise SpecError("this estimator's spec needs " + " or ".join(f"`predict {n}(r)`" for n in needed))
        if y is None:
            raise ValueError("this estimator requires y to be passed, but the target y is None")

    def _fit(self, X: Any, y: Any, sample_weight: Any, **fields: Any) -> dict[str, Any]:
        """Gives the rows of X. Of `fields`, the training table gets those that the spec reads."""
        rows, outline = self._rows(X, reset=True), self._fitted
        check_consistent_length(X, y, sample_weight)
        if sample_weight is not None and ".sample_weight" not in outline.words:
            raise SpecError("`sample_weight` is given, but the spec does not read `.sample_weight`")
        weights = np.ones(len(y)) if sample_weight is None else column_or_1d(sample_weight, dtype=np.float64)
        if not weights.any():
            raise ValueError("every sample weight is zero")
        read = {
            name: each for name, each in (fields | {"sample_weight": weights}).items() if f".{name}" in outline.words
        }
        data = {**(self.data or {}), self._training_table(): _with(rows, {self.target: y, **read})}
        options: dict[str, Any] = {"data": data, "params": self.params, "functions": self.functions}
        program = api.load(self.spec, **options) if self._is_file() else api.compile(str(self.spec), **options)
        self.solution_ = program.solve(self.solver, tol=self.tol, time_limit=self.time_limit)
        for text in self.solution_.warnings:
            warnings.warn(text, stacklevel=3)
        return rows

    def _training_table(self) -> str:
        names = (
            [self.table] if self.table else [name for name in self._fitted.supplied if name not in (self.data or {})]
        )
        if len(names) != 1:
            hint = "Declare it with no file, as `data train`, or name it with `table=`."
            raise SpecError("the spec needs one table for the training rows", hint=hint)
        return names[0]

    def _columns(self, X: Any) -> dict[str, Any]:
        check_is_fitted(self, "solution_")
        columns: dict[str, Any] = self.solution_.predict(self._rows(X, reset=False))
        return columns

    def __getstate__(self) -> dict[str, Any]:
        """A solution travels in its saved format."""
        state = dict(super().__getstate__())
        if "solution_" in state:
            with tempfile.TemporaryDirectory() as folder:
                self.solution_.save(path := Path(folder, "solution.medz"))
                state["solution_"] = path.read_bytes()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "solution_" in state:
            with tempfile.TemporaryDirectory() as folder:
                (path := Path(folder, "solution.medz")).write_bytes(state["solution_"])
                self.solution_ = api.load_solution(path, functions=self.functions)


class MaxentClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A classifier from a spec, given as text or as the path of a .med file.

    The training rows have the columns of X, `.inputs` (all of them as a vector), `.y`, `.sample_weight` and, with two
    classes, `.sign`, which is 1 for the second of `classes_` and -1 for the first. The spec predicts any of `score`
    (for `decision_function`), `chance` (for `predict_proba`) and `best` (a class).
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        with suppress(*FAULTY):
            tags.classifier_tags.multi_class = ".sign" not in self._outline().words
        return tags

    @_WeightsIfRead
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._begin(y, "score", "chance", "best")
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        weighed = codes if np.asarray(sample_weight).shape != y.shape else codes[np.asarray(sample_weight) != 0]
        if len(np.unique(weighed)) == 1:
            counted = "the rows" if weighed is codes else "the rows whose sample_weight is not 0"
            raise ValueError(f"a classifier needs at least two classes, and {counted} have only one class")
        if len(self.classes_) > 2 and ".sign" in self._fitted.words:
            raise ValueError(
                f"Only binary classification is supported by `.sign`, and y has {len(self.classes_)} classes"
            )
        rows = self._fit(X, y, sample_weight, sign=2.0 * codes - 1)
        if len(self.classes_) == 2:
            self._check_direction(rows, codes)
        return self

    def _check_direction(self, rows: dict[str, Any], codes: Any) -> None:
        """A spec whose positive class is the first would silently have every answer the wrong way round."""
        step = slice(None, None, 1 + len(codes) // CHECKED_ROWS)
        sample = {name: cells[step] for name, cells in rows.items()}
        columns: Any = like(sample, predictions(self.solution_._solved, open_table(sample, "X"))[0])  # with no warnings
        for name, middle in (("score", 0.0), ("chance", 0.5)):
            sides = (
                [(columns[name][codes[step] == k] - middle) * (2 * k - 1) for k in (0, 1)] if name in columns else []
            )
            if sides and all(np.sum(side < 0) > len(side) / 2 for side in sides):
                warnings.warn(
                    f"`{name}` is on the wrong side for most training rows of both classes:"
                    f" it must be high for the second class, {self._labels[1]}",
                    stacklevel=3,
                )

    @property
    def _labels(self) -> list[str]:
        """The classes as a spec's labels spell them."""
        return [show(each if isinstance(each, str) else float(each)) for each in self.classes_.tolist()]

    def _by_class(self, columns: dict[str, Any], name: str) -> Any:
        """A number for the second of two classes, or else a column for each class."""
        names = [f"{name}_{label}" for label in self._labels]
        if name in columns and len(names) == 2:
            return columns[name]
        if not all(each in columns for each in names):
            hint = f"Write `[... for k in levels({self._training_table()}.{self.target})]`."
            raise SpecError(f"`{name}` must be a vector labelled by the classes, {', '.join(self._labels)}", hint=hint)
        return np.column_stack([columns[each] for each in names])

    @available_if(lambda self: self._predicts("score"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Any:
        scores = self._by_class(self._columns(X), "score")
        return scores[:, 1] - scores[:, 0] if scores.shape[1:] == (2,) else scores

    @available_if(lambda self: self._predicts("chance"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        chances = self._by_class(self._columns(X), "chance")
        return chances if chances.ndim == 2 else np.column_stack([1 - chances, chances])

    def predict(self, X: Any) -> Any:
        """`best` if the spec predicts it, or else the class of the highest `score`, or of the highest `chance`."""
        columns = self._columns(X)
        if "best" in columns:
            best, labels = np.asarray(columns["best"]), np.array(self._labels)
            texts = best.astype(str) if best.dtype == object else np.char.mod("%.15g", best + 0.0)
            values = np.where(np.isin(texts, labels)[:, None], texts[:, None] == labels, np.nan)
        else:
            name, middle = ("score", 0.0) if self._predicts("score") else ("chance", 0.5)
            values = self._by_class(columns, name)
            values = values if values.ndim == 2 else np.column_stack([np.full(len(values), middle), values])
        if (lacking := np.isnan(values).any(axis=1)).any():
            raise DataError(f"the spec predicts no class for row {lacking.argmax() + 1} of X")
        return self.classes_[values.argmax(axis=1)]


class MaxentRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A regressor from a spec, given as text or as the path of a .med file.

    The training rows have the columns of X, `.inputs` (all of them as a vector), `.y` and `.sample_weight`. The spec
    predicts `centre`, and for `return_std` also `spread`.
    """

    @_WeightsIfRead
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._begin(y, "centre")
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        self._fit(X, column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y, sample_weight)
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        columns = self._columns(X)
        if return_std and not self._predicts("spread"):
            raise SpecError("`return_std` needs a `predict spread(r)` in the spec")
        centre = self._values(columns, "centre")
        return (centre, self._values(columns, "spread")) if return_std else centre

    def _values(self, columns: dict[str, Any], name: str) -> Any:
        """A vector's columns are `name_label`; other predictions whose names start with `name_` are left out."""
        others = tuple(each for each in self._fitted.predictions if each.startswith(f"{name}_"))
        parts = [cells for key, cells in columns.items() if key.startswith(f"{name}_") and not key.startswith(others)]
        return columns[name] if name in columns else np.column_stack(parts)
