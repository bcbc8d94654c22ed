"""Turning arguments into arrays, and naming what is wrong with them."""

import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxhmm.core.problem import is_traced

X64_ADVICE = 'turn on 64-bit mode with jax.config.update("jax_enable_x64", True)'
MOST_STEPS = 2_000_000_000  # steps are counted in int32, with room for padding


def default_float() -> np.dtype:
    """float32, or float64 in JAX's 64-bit mode."""
    return jax.dtypes.canonicalize_dtype(np.float64)


def within_precision(model: Any) -> Any:
    """Refuse a model that was built in float64, if 64-bit mode is now off."""
    size = default_float().itemsize
    if any(
        isinstance(x, jax.Array) and x.dtype.kind == "f" and x.dtype.itemsize > size
        for x in jax.tree.leaves(model)
    ):
        raise ValueError(f"This model was built in float64; to use it, {X64_ADVICE}.")
    return model


def numbers(name: str, value: Any) -> Any:
    """An argument as an array of real numbers. It stays in NumPy unless it is already in JAX."""
    if not isinstance(value, jax.Array):
        try:
            value = jnp.asarray(value) if is_traced(value) else np.asarray(value)
        except ValueError as error:
            raise ValueError(f"{name} must be a rectangular array: {error}") from None
    if not (value.dtype.kind in "biuf" or jnp.issubdtype(value.dtype, jnp.floating)):
        raise TypeError(f"{name} must hold real numbers, but its dtype is {value.dtype}.")
    return value


def reject(name: str, values: Any, wrong: Any, advice: str) -> None:
    """Raise if anything is `wrong`, naming the first such place in `values`."""
    if np.any(wrong):
        place = np.unravel_index(np.argmax(wrong), np.shape(wrong))
        index = f"[{', '.join(map(str, place))}]" if place else ""
        value = values[place]
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            value = value.tolist() if value.ndim else value.item()
        raise ValueError(f"{name}{index} is {value!r}: {advice}")


def expect_shape(name: str, value: Any, shape: tuple[int, ...], meaning: str) -> None:
    if value.shape != shape:
        raise ValueError(f"{name} has shape {value.shape}, but must have shape {shape}: {meaning}")


def cast(name: str, values: Any, dtype: np.dtype, lengths: Any = None) -> Any:
    """Convert to `dtype`, which no concrete value may overflow, unless it lies past `lengths`."""
    if values.dtype == dtype:
        return values
    try:
        with np.errstate(over="raise"):
            return values.astype(dtype)
    except FloatingPointError:
        with np.errstate(over="ignore"):
            narrowed = values.astype(dtype)
        overflowed = np.isfinite(values) & np.isinf(narrowed)
        if lengths is not None and not is_traced(lengths):
            overflowed &= within(lengths, values.shape[-2])[..., None]
        advice = f"{dtype} cannot hold it. Write -inf for a log of zero, or {X64_ADVICE}."
        reject(name, values, overflowed, advice)
        return narrowed


def whole_numbers(
    name: str, value: Any, low: int, high: int, advice: str, counted: Any = True
) -> Any:
    """As int32. A value outside `low..high` raises if concrete, and becomes `low - 1` if traced."""
    in_jax = is_traced((value, counted)) or not getattr(value, "is_fully_addressable", True)
    xp = jnp if in_jax else np
    wide = xp.asarray(value)
    if (
        not in_jax
        and wide.dtype.kind == "i"
        and wide.size
        and low <= wide.min() <= wide.max() <= high
    ):
        return wide.astype(np.int32)
    if wide.dtype.itemsize < 4:  # so that the bounds fit
        wide = wide.astype(xp.float32)
    valid = (
        (wide >= max(low, 0) if wide.dtype.kind == "u" else wide >= low)
        & (wide <= high)
        & (wide == xp.floor(wide))
    )
    if xp is np:
        reject(name, np.asarray(value), ~valid & counted, advice)
    return xp.where(valid, xp.where(valid, wide, 0).astype(xp.int32), low - 1)


def sequence_lengths(lengths: Any, batch: tuple[int, ...], steps: int) -> Any:
    """`lengths` as int32 of shape `batch`; every sequence is `steps` long if it is None."""
    if isinstance(steps, int) and steps > MOST_STEPS:
        raise ValueError(
            f"A sequence may have {MOST_STEPS} steps, not {steps}; stream a longer one."
        )
    if lengths is None:
        symbolic = not all(isinstance(size, int) for size in (*batch, steps))
        return (jnp if symbolic else np).full(batch, steps, np.int32)
    lengths = numbers("lengths", lengths)
    expect_shape(
        "lengths",
        lengths,
        batch,
        "one length for each padded sequence. Sequences that were concatenated must be split "
        "first, as by np.split(x, np.cumsum(lengths)[:-1]); a model takes the resulting list.",
    )
    advice = f"a length must be a whole number from 0 to the {steps} steps given."
    return whole_numbers("lengths", lengths, 0, steps, advice)


def within(lengths: Any, steps: int) -> Any:
    """`[..., T]`: true before each sequence's end."""
    xp = jnp if is_traced(lengths) else np
    return xp.arange(steps)[(None,) * lengths.ndim] < xp.asarray(lengths)[..., None]


def path_states(states: Any, lengths: Any, steps: int, num_states: int) -> Any:
    """A given path as int32 `[..., T]`."""
    states = numbers("states", states)
    expect_shape("states", states, (*lengths.shape, steps), "one state for each step.")
    advice = f"a state must be a whole number from 0 to {num_states - 1}, or -1 for no path."
    return whole_numbers("states", states, -1, num_states - 1, advice, within(lengths, steps))


def state_order(name: str, states: Any, batch: tuple[int, ...], num_states: int) -> Any:
    """States to pass through in turn, as int32 `[..., N]` with -1 after each sequence's last."""
    states = numbers(name, states)
    meaning = "the states for each sequence in turn, filled up with -1."
    expect_shape(name, states, (*batch, *(states.shape[-1:] or (1,))), meaning)
    advice = (
        f"a state must be a whole number from 0 to {num_states - 1}, and -1 only fills the end."
    )
    order = whole_numbers(name, states, -1, num_states - 1, advice)
    if not is_traced(order):
        reject(name, order, (order >= 0) & (np.minimum.accumulate(order, -1) < 0), advice)
    return order if order.shape[-1] else np.full((*batch, 1), -1, np.int32)


def positive_count(name: str, value: Any) -> int:
    if operator.index(value) < 1:
        raise ValueError(f"{name} is {value}, but must be at least 1.")
    return operator.index(value)
