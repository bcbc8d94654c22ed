"""The base of models and emissions: immutable dataclasses that are pytrees."""

import dataclasses
from typing import Any, Self, dataclass_transform

import jax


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
        dataclasses.dataclass(cls, frozen=True, eq=False, init=_needs_init(cls))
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

    def _assign(self, **fields: Any) -> None:
        self.__dict__.update(fields)

    def _with(self, **fields: Any) -> Self:
        """A copy with some fields replaced, unchecked."""
        other = object.__new__(type(self))
        other._assign(**vars(self) | fields)
        return other


def _needs_init(cls: type) -> bool:
    return "__init__" not in vars(cls) and bool(cls.__annotations__)
