"""The base of models and emissions: immutable dataclasses that are pytrees."""

import contextlib
import dataclasses
import inspect
from typing import Any, Self, dataclass_transform

import jax
import numpy as np

from jaxhmm import printing


def static() -> Any:
    """Mark a field as hashable structure rather than a parameter."""
    return dataclasses.field(metadata={"static": True})


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
class Module:
    """Subclasses are frozen dataclasses whose fields, unless `static()`, are pytree children.

    A subclass may write its own checking `__init__`, and store the fields with `_assign`. JAX
    rebuilds pytrees around tracers, gradients and placeholders, so rebuilding skips `__init__`.
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True, eq=False, repr=False, init=_needs_init(cls))
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        fixed = [field.name for field in fields if field.metadata.get("static")]
        children = [field.name for field in fields if field.name not in fixed]

        def flatten(self: Module) -> tuple[list, tuple]:
            structure = tuple(getattr(self, name) for name in fixed)
            return [getattr(self, name) for name in children], structure

        def flatten_with_keys(self: Module) -> tuple[list, tuple]:
            values, structure = flatten(self)
            return list(
                zip(map(jax.tree_util.GetAttrKey, children), values, strict=True)
            ), structure

        def unflatten(structure: tuple, values: Any) -> Module:
            self = object.__new__(cls)
            self._assign(**dict(zip(fixed + children, (*structure, *values), strict=True)))
            return self

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def __repr__(self) -> str:
        return repr(printing.Call(type(self).__name__, self._shown()))

    def _shown(self) -> dict[str, Any]:
        """Its arguments; or its fields, if tracers, a stack or placeholders cannot be read back."""
        # A repr is most needed when something is wrong, so no failure may escape it.
        with contextlib.suppress(Exception):
            if not any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(self)):
                with jax.ensure_compile_time_eval():
                    return self._arguments()
        return self._stored()

    def _stored(self) -> dict[str, Any]:
        """A part of a stack may look like one model of other shapes, so none is read back."""

        def as_stored(x: Any) -> Any:
            if isinstance(x, Module):
                return printing.Call(type(x).__name__, x._stored())
            return tuple(map(as_stored, x)) if type(x) is tuple else x

        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: as_stored(vars(self).get(field.name)) for field in fields}

    def _arguments(self) -> dict[str, Any]:
        """The constructor's, from the attributes of the same names. Defaults are left out."""
        offered: dict[str, Any] = {}
        for part in vars(self).values():
            offered |= part._arguments_for(self) if isinstance(part, Module) else {}
        found = {}
        for name, parameter in inspect.signature(type(self)).parameters.items():
            value = offered[name] if name in offered else getattr(self, name)
            if type(value) is not type(parameter.default) or value != parameter.default:
                found[name] = value
        return found

    def _arguments_for(self, owner: Any) -> dict[str, Any]:
        """Those of its owner's arguments that only this part can read back."""
        return {}

    def __reduce__(self) -> tuple:
        """JAX alone would round float64 leaves when they are unpickled with 64-bit mode off."""
        leaves, structure = jax.tree.flatten(self)
        wide = [isinstance(x, jax.Array) and x.dtype == np.float64 for x in leaves]
        leaves = [np.asarray(x) if w else x for x, w in zip(leaves, wide, strict=True)]
        return _unpickled, (structure, leaves, wide)

    def _assign(self, **fields: Any) -> None:
        self.__dict__.update(fields)

    def _with(self, **fields: Any) -> Self:
        """A copy with some fields replaced, unchecked."""
        other = object.__new__(type(self))
        other._assign(**vars(self) | fields)
        return other


def _needs_init(cls: type) -> bool:
    return "__init__" not in vars(cls) and bool(cls.__annotations__)


def _unpickled(structure: Any, leaves: list, wide: list[bool]) -> Module:
    with jax.enable_x64():
        leaves = [jax.device_put(x) if w else x for x, w in zip(leaves, wide, strict=True)]
    return jax.tree.unflatten(structure, leaves)
