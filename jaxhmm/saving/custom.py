"""Users' own emissions. A file holds their parameters, and the caller gives back their code."""

import dataclasses
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxhmm.emissions import Custom, Emission
from jaxhmm.saving import values
from jaxhmm.saving.forms import Form, Walk, assembled, on_device, require


class _Omitted(NamedTuple):
    """A leaf that is code, such as an activation function."""

    name: str


class Parameters(Form):
    """Plain values, among which may be arrays and emissions."""

    def write(self, value: Any, walk: Walk) -> Any:
        return values.write(value, partial(self._write_other, walk))

    def read(self, data: Any, walk: Walk) -> Any:
        return values.read(data, partial(self._read_other, walk))

    def _write_other(self, walk: Walk, value: Any) -> Any:
        if isinstance(value, Emission):
            return walk.write(value, Emission)
        if type(value) is np.ndarray:
            return {"numpy": value}
        return _array(value) if isinstance(value, jax.Array) else values.refuse(value)

    def _read_other(self, walk: Walk, data: Any) -> Any:
        if isinstance(data, np.ndarray):
            return on_device(data)
        if isinstance(data.get("numpy"), np.ndarray):
            return data["numpy"].copy()
        bits = data.get("bfloat16")
        if isinstance(bits, np.ndarray) and bits.dtype == np.uint16:
            return on_device(bits.view(jnp.bfloat16))
        return walk.read(data, Emission)


class Leaf(Parameters):
    """One leaf of a `Custom` emission's `params`."""

    def write(self, value: Any, walk: Walk) -> Any:
        if isinstance(value, jax.Array | np.ndarray | np.generic | float):
            return _array(value)
        try:
            return values.write(value)
        except TypeError:
            return {"omitted": name_of(value)}

    def read(self, data: Any, walk: Walk) -> Any:
        if isinstance(data, dict) and data.keys() == {"omitted"}:
            return _Omitted(data["omitted"])
        return super().read(data, walk)


def _array(value: Any) -> Any:
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        raise TypeError("a file cannot hold a random key; keep its jax.random.key_data.")
    array = np.asarray(value)
    return {"bfloat16": array.view(np.uint16)} if array.dtype == jnp.bfloat16 else array


def name_of(code: Any) -> str:
    """It only tells the caller's functions and classes apart, and never finds one."""
    code = code.function if isinstance(code, Custom) else code
    return str(getattr(code, "__name__", type(code).__name__))


def leaves_of(emission: Custom) -> list:
    return jax.tree.leaves(emission.params)


def paths_of(params: Any) -> tuple[str, ...]:
    found = jax.tree.leaves_with_path(params)
    return tuple(jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in found)


def layout_of(emission: Custom) -> Any:
    """`params` with its leaves numbered, or None if it has classes of its own."""
    structure: Any = jax.tree.structure(emission.params)
    try:
        return values.read(values.write(jax.tree.unflatten(structure, range(structure.num_leaves))))
    except TypeError:
        return None


def fields_of(emission: Any) -> dict[str, Any]:
    declared = {x.name: getattr(emission, x.name) for x in dataclasses.fields(emission)}
    return dict(sorted(declared.items()))


def _given(walk: Walk, name: Any, wanted: str) -> Any:
    """The caller's code of that name; or else the next, since code may have been renamed."""
    require(walk.custom, f"a file holds no code, so pass custom= {wanted}.")
    names = list(map(name_of, walk.custom))
    return walk.custom.pop(names.index(name) if name in names else 0)


def with_functions(
    walk: Walk, name: Any, num_states: int, layout: Any, paths: tuple, leaves: tuple, **shapes: Any
) -> Custom:
    whole = (layout is not None or not leaves) and not any(type(x) is _Omitted for x in leaves)
    wanted = f"a Custom emission built like the saved one, from {name!r} and any values of params"
    wanted = f"the log-density {name!r}, or {wanted}" if whole else wanted
    given = _given(walk, name, wanted)
    if isinstance(given, Custom):
        function, sample, params = given.function, given.sampler, _like(given, paths, leaves)
    else:
        require(whole and callable(given) and not isinstance(given, type), f"it needs {wanted}.")
        numbers, structure = jax.tree.flatten(layout)
        require(numbers == list(range(len(leaves))), "its layout and its leaves disagree.")
        function, sample, params = given, None, jax.tree.unflatten(structure, leaves)
    try:
        emission = Custom(function, params, sample=sample, **shapes)
    except Exception as error:  # it runs the caller's code
        raise ValueError(f"{name_of(given)} does not suit the saved params: {error!r}") from error
    require(
        emission.num_states == num_states,
        f"{name_of(given)} scores {emission.num_states} states, but {num_states} were saved.",
    )
    return emission


def _like(example: Custom, paths: tuple, leaves: tuple) -> Any:
    """The saved leaves, in the structure of the example's `params`."""
    theirs, structure = jax.tree.flatten(example.params)
    found = paths_of(example.params)
    require(sorted(found) == sorted(paths), f"params had the leaves {paths}, but now has {found}.")
    # Fields may have been reordered since. A stable sort pairs them up again.
    order = np.argsort(paths, kind="stable")[np.argsort(np.argsort(found, kind="stable"))]
    saved = [leaves[index] for index in order]
    for path, old, new in zip(found, saved, theirs, strict=True):
        was, now = (x.shape if isinstance(x, jax.Array) else None for x in (old, new))
        require(was == now, f"the leaf {path!r} of params had shape {was}, but now has {now}.")
    each = zip(saved, theirs, strict=True)
    return jax.tree.unflatten(structure, [new if type(x) is _Omitted else x for x, new in each])


def with_class(walk: Walk, name: Any, fields: Any) -> Emission:
    wanted = f"the class {name!r}"
    given: Any = _given(walk, name, wanted)
    is_emission = isinstance(given, type) and issubclass(given, Emission)
    require(is_emission and not given.__module__.startswith("jaxhmm."), f"it needs {wanted}.")
    declared = sorted(x.name for x in dataclasses.fields(given))
    require(isinstance(fields, dict), "its fields must be a dict.")
    require(
        sorted(fields) == declared,
        f"{name!r} had the fields {sorted(fields)}, but {given.__name__} has {declared}.",
    )
    return assembled(given, **fields)
