"""Keep a fit's progress in a file, so that a killed one can go on."""

import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxhmm import files

FORMAT = 1


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _arrays(tree: Any) -> list[np.ndarray]:
    return [np.asarray(jax.random.key_data(x) if _is_key(x) else x) for x in jax.tree.leaves(tree)]


def _flat(tree: Any) -> np.ndarray:
    return np.concatenate(_arrays(tree), axis=None, dtype=np.float64)


def write(path: Path, identity: Any, history: list[float], tree: Any) -> None:
    with files.replacing(path) as file:
        np.savez(file, *_arrays(tree), format=FORMAT, identity=_flat(identity), history=history)


def read(path: Path, identity: Any, like: Any) -> tuple[list[float], Any]:
    """The history, and a tree that is laid out as `like`."""
    expected, ours = _arrays(like), _flat(identity)
    try:
        with open(path, "rb") as raw, np.load(raw) as file:
            version, theirs, history = (file[name] for name in ("format", "identity", "history"))
            found = [file[f"arr_{i}"] for i in range(len(file) - 3)]
    except (ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile):
        raise ValueError(
            f"{path} is not a checkpoint, so it is left alone. Choose another path."
        ) from None
    same = version == FORMAT and [x.shape for x in found] == [x.shape for x in expected]
    if not (same and theirs.shape == ours.shape and np.allclose(theirs, ours, 1e-6, 0, True)):
        raise ValueError(
            f"{path} is from a fit with another model, data, option or method. Choose another path."
        )
    arrays = iter(found)
    return history.tolist(), jax.tree.map(
        lambda x: (
            jax.random.wrap_key_data(next(arrays), impl=jax.random.key_impl(x))
            if _is_key(x)
            else next(arrays)
        ),
        like,
    )
