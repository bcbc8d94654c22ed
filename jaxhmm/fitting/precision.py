"""Statistics about a model are worked out in float64, whatever JAX is set to."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import jax

from jaxhmm.core.problem import is_traced

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def in_float64(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The function must return nothing that lives in JAX, which would outlast the mode."""

    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if is_traced((arguments, options)):
            raise TypeError(f"{function.__name__} cannot run under a JAX transformation.")
        with jax.enable_x64():
            return function(*arguments, **options)

    return call
