"""Deep copies of the caller's functions and objects, with the variables that they read."""

import contextlib
import copy
import dis
from functools import partial
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
)
from typing import Any


def _find_global_names(code: CodeType) -> set[str]:
    """Return the global names that `code` reads, including in its lambdas and generators."""
    names = {i.argval for i in dis.get_instructions(code) if i.opname == "LOAD_GLOBAL"}
    return names.union(*(_find_global_names(c) for c in code.co_consts if isinstance(c, CodeType)))


class ObjectCopier:
    """A deep copy that also copies functions and methods, which `copy.deepcopy` shares.

    Parameters
    ----------
    module_name : str or None
        The caller's module. The functions and classes of other modules are shared.
    """

    def __init__(self, module_name: str | None) -> None:
        self._module_name = module_name
        # The memo of deepcopy, so that shared and cyclic references are copied once.
        self._copies: dict[int, Any] = {}

    def copy_object(self, value: Any) -> Any:
        """Return a copy of `value`, or `value` itself if it cannot be copied."""
        if id(value) in self._copies:
            return self._copies[id(value)]
        match value:
            case FunctionType() if value.__globals__.get("__name__") == self._module_name:
                return self._copy_function(value)
            case MethodType():
                return MethodType(*map(self.copy_object, (value.__func__, value.__self__)))
            case BuiltinMethodType(__self__=dict() | list() | set() as container):
                return getattr(self.copy_object(container), value.__name__)
            case staticmethod() | classmethod():
                return type(value)(self.copy_object(value.__func__))
            case property():
                return value.getter(self.copy_object(value.fget))
            case partial():
                function, *arguments = map(self.copy_object, (value.func, *value.args))
                return partial(function, *arguments, **self.copy_object(value.keywords))
            case dict() if type(value) is dict:
                result = self._copies[id(value)] = {}
                result.update({key: self.copy_object(item) for key, item in value.items()})
                return result
            case list() if type(value) is list:
                items = self._copies[id(value)] = []
                items.extend(map(self.copy_object, value))
                return items
            case tuple() if type(value) is tuple:
                return tuple(map(self.copy_object, value))
        result = value
        # Modules and open resources cannot be copied, and some classes cannot be subclassed.
        with contextlib.suppress(TypeError):
            result = copy.deepcopy(value)
            if result is not value:
                self._copies[id(value)] = result
                self._copy_class_members(result)
        return result

    def _copy_function(self, original: FunctionType) -> FunctionType:
        code, namespace = original.__code__, dict(original.__globals__)
        cells = tuple(CellType() for _ in code.co_freevars)
        function = FunctionType(code, namespace, original.__name__, None, cells)
        self._copies[id(original)] = function
        vars(function).update(vars(original))
        function.__defaults__ = self.copy_object(original.__defaults__)
        function.__kwdefaults__ = self.copy_object(original.__kwdefaults__)
        for name in _find_global_names(code) & namespace.keys():
            namespace[name] = self.copy_object(namespace[name])
        for cell, original_cell in zip(cells, original.__closure__ or (), strict=True):
            # The cell of a variable that is not yet assigned is empty.
            with contextlib.suppress(ValueError):
                cell.cell_contents = self.copy_object(original_cell.cell_contents)
        return function

    def _copy_class_members(self, instance: Any) -> None:
        """Give `instance` a subclass with copies of the members defined in the caller's module."""
        cls, attributes = type(instance), getattr(instance, "__dict__", {})
        members = {
            name: member
            for base in cls.__mro__
            if base.__module__ == self._module_name
            for name, member in vars(base).items()
            if name not in attributes
            and not isinstance(member, MemberDescriptorType)
            and (name in ("__call__", "__getitem__") or not name.startswith(("__", "_abc_")))
            and next(c for c in cls.__mro__ if name in vars(c)) is base
        }
        if copies := {name: self.copy_object(member) for name, member in members.items()}:
            subclass = type(cls.__name__, (cls,), copies | {"__slots__": ()})
            object.__setattr__(instance, "__class__", subclass)
