"""Keep a model in a file. docs/saving.md describes the format.

| Module | Job |
|---|---|
| `schema` | the table of kinds and their keys, which is the format |
| `forms` | what a key may hold, and the walk that writes or reads a model by the table |
| `rebuild`, `custom` | models from their keys, with the checks that span several |
| `values` | labels as JSON |
| `archive` | JSON and arrays as one file |
"""

import os
from typing import Any

import jax

from jaxhmm.core.problem import is_traced
from jaxhmm.fitting.result import Comparison, Fit
from jaxhmm.markov.chain import MarkovChain
from jaxhmm.markov.classifier import MarkovClassifier
from jaxhmm.model import HMM
from jaxhmm.saving import archive
from jaxhmm.saving.forms import Nested, Walk
from jaxhmm.saving.schema import KINDS

__all__ = ["load", "save"]

_MODEL = Nested((HMM, MarkovChain, MarkovClassifier))
_FAULTS = ValueError, TypeError, OverflowError, RecursionError


def save(path: str | os.PathLike, model: HMM | MarkovChain | MarkovClassifier) -> None:
    """Write a model to one file, at exactly `path`. If this fails, any old file is left whole."""
    if isinstance(model, Fit | Comparison):
        part = ".model" if isinstance(model, Fit) else ".best.model"
        raise TypeError(f"A {type(model).__name__} cannot be saved; pass its `{part}`.")
    if not isinstance(model, _MODEL.types):
        raise TypeError(
            "save takes a path, and then an HMM, a MarkovChain or a MarkovClassifier; "
            f"model is of type {type(model).__name__}."
        )
    if is_traced(model):
        raise TypeError("save needs a concrete model; call it outside jit, grad and vmap.")
    walk = Walk(KINDS)
    try:
        with jax.ensure_compile_time_eval():
            description = _MODEL.write(model, walk)
        archive.write(path, description)
    except _FAULTS as error:
        fault = TypeError if isinstance(error, TypeError) else ValueError
        raise fault(f"Cannot save {path}{walk.where}: {error}") from error


def load(path: str | os.PathLike, *, custom: Any = (), max_bytes: int = 4 << 30) -> Any:
    """Read the `HMM`, `MarkovChain` or `MarkovClassifier` that `save` wrote.

    Args:
        custom: a file holds no code, so for each emission of your own, give back its log-density,
            a `Custom` built like it, or its class. Give several as a list.
        max_bytes: a larger file is refused, as is one that describes a far larger model.
    """
    walk = Walk(KINDS, list(custom) if isinstance(custom, list | tuple) else [custom], max_bytes)
    try:
        with jax.ensure_compile_time_eval():
            model = _MODEL.read(archive.read(path, max_bytes), walk)
        if walk.custom:
            raise ValueError(f"custom has {len(walk.custom)} more than this model takes.")
    except _FAULTS as error:
        raise ValueError(f"Cannot load {path}{walk.where}: {error}") from error
    return model
