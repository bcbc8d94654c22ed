"""Tell when a sequence is unlike the data that a chain was fitted to."""

import numpy as np

from jaxhmm.markov.corpus import Corpus
from jaxhmm.markov.tally import Tally

TOLERANCE = 1.4
SHORT_TEXT_SLACK = 1.5  # the -log P of n tokens varies by a multiple of √n


def is_familiar(
    tally: Tally, corpus: Corpus, log_likelihoods: np.ndarray, tolerance: bool | float
) -> np.ndarray:
    """`[..., C]`: whether a sequence's score is near what each chain can expect of its own kind."""
    tolerance = TOLERANCE if isinstance(tolerance, bool | np.bool) else tolerance
    if not tolerance > 0:
        raise ValueError(f"reject is {tolerance!r}, but must be True or a positive number.")
    sizes = np.maximum(corpus.lengths, 1)[..., None]
    allowed = (tolerance * sizes + SHORT_TEXT_SLACK * np.sqrt(sizes)) * tally.entropies
    # A chain with little data or a large alphabet expects little, even of a script it never saw.
    rows = np.arange(sizes.size).repeat(corpus.lengths.ravel())
    is_unseen = tally.vocabulary.encode(corpus) == tally.vocabulary.unseen
    unseen = np.bincount(rows[is_unseen], minlength=sizes.size).reshape(sizes.shape)
    return (-log_likelihoods <= allowed) & (2 * unseen <= sizes)
