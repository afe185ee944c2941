"""The caller's variables that a formula reads, copied when the model is built."""

import ast
import contextlib
import copy
import datetime
import decimal
import numbers
import sys
from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any

import numpy as np
import pandas as pd
import patsy

from rrmodels import storage
from rrmodels.data.snapshot import ObjectCopier
from rrmodels.exceptions import NotAvailableError
from rrmodels.validation import describe_value

#: The result of looking up a name that is not defined.
UNDEFINED = sentinel("UNDEFINED")

_SCALAR_TYPES = (
    *(numbers.Number, decimal.Decimal, str, bytes, np.generic, range),
    *(datetime.date, datetime.time, datetime.timedelta, pd.Interval, pd.Period),
)


def is_data(value: Any) -> bool:
    """Return whether `value` is data that can be saved, and not a function or another object."""
    if isinstance(value, dict) and not hasattr(value, "__missing__"):
        return all(map(is_data, [*value, *value.values()]))
    if type(value) in (list, tuple, set, frozenset):
        return all(map(is_data, value))
    is_array = isinstance(value, np.ndarray | pd.Series | pd.Index | pd.Categorical)
    return is_array or value is None or value is pd.NA or isinstance(value, _SCALAR_TYPES)


@storage.saved("scope", "constants removed_names")
@dataclass(frozen=True)
class Scope:
    """The variables that a formula references in addition to the data's columns.

    Attributes
    ----------
    constants : dict
        Saved values, keyed by their source code, such as ``knots`` or ``settings['cut']``.
    removed_names : list of str
        The constants that ``remove_data()`` removed.
    namespace : mapping
        Functions and other objects. They are never saved: after loading, this is the namespace in
        which :func:`rrmodels.load` was called.
    """

    constants: dict[str, Any] = field(default_factory=dict)
    removed_names: list[str] = field(default_factory=list)
    namespace: Mapping[str, Any] = field(
        default_factory=storage.load_namespace.get, repr=False, metadata={"saved": False}
    )

    @classmethod
    def from_caller(cls, eval_env: Any = 0) -> Scope:
        """Return the live scope of the user's code, `eval_env` frames up, or that of a dict."""
        if isinstance(eval_env, Mapping | patsy.EvalEnvironment):
            return cls(namespace=getattr(eval_env, "namespace", eval_env))
        if not isinstance(eval_env, int):
            raise TypeError(f"eval_env must be an int or a dict, got {describe_value(eval_env)}.")
        frame: FrameType = sys._getframe(2 + eval_env)
        return cls(namespace=ChainMap(frame.f_locals, frame.f_globals))

    def look_up(self, node: ast.expr) -> Any:
        """Return the value of the reference `node`, such as ``cut[0]``, or `UNDEFINED`."""
        code = ast.unparse(node)
        if code in self.removed_names:
            raise NotAvailableError(
                f"The formula reads {code}, which remove_data() removed, since it may hold "
                "respondents' values. Save without remove_data to apply it to new rows."
            )
        names: Any = ChainMap(self.constants, self.namespace)  # type: ignore[arg-type]
        if code in names or isinstance(node, ast.Name):
            return names.get(code, UNDEFINED)
        # A reference that fails is left in the expression, whose error then reports it.
        with contextlib.suppress(AttributeError, LookupError, NameError, TypeError, ValueError):
            return eval(code, {}, names)
        return UNDEFINED

    def capture(self, constants: dict[str, Any], object_names: Iterable[str]) -> Scope:
        """Return a scope with copies of `constants` and of the objects `object_names` alone."""
        copier = ObjectCopier(self.namespace.get("__name__"))
        objects = {
            name: copier.copy_object(self.namespace[name])
            for name in object_names
            if name in self.namespace
        }
        return Scope(copy.deepcopy(constants), self.removed_names, objects)

    def merge(self, other: Scope) -> Scope:
        """Return a scope in which the names of this one shadow those of `other`."""
        namespace: Any = ChainMap(self.namespace, other.namespace)  # type: ignore[arg-type]
        constants = {k: v for k, v in other.constants.items() if k not in self.namespace}
        return Scope(constants | self.constants, self.removed_names, namespace)

    def remove_rows(self) -> Scope:
        """Return a copy with only floats and integers below 1000, since others may hold ids."""
        constants = {
            code: value
            for code, value in self.constants.items()
            if isinstance(value, float | np.floating)
            or (isinstance(value, int | np.integer) and abs(int(value)) < 1000)
        }
        removed_names = [*self.removed_names, *sorted(self.constants.keys() - constants.keys())]
        return replace(self, constants=constants, removed_names=removed_names)

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce(self)
