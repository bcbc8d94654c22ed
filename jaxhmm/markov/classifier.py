"""Bayes' rule over one model for each class."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, final

import numpy as np
from jax import Array
from jax.core import Tracer

from jaxhmm import paths
from jaxhmm.core import checks
from jaxhmm.data import parameters
from jaxhmm.data.sequences import as_text
from jaxhmm.markov import rejection, segmenting, spelling
from jaxhmm.markov import smoothing as smoothings
from jaxhmm.markov.backoff import Backoff
from jaxhmm.markov.chain import MarkovChain
from jaxhmm.markov.chunks import Chunked
from jaxhmm.markov.corpus import Reading, Tokens, as_list
from jaxhmm.markov.scoring import Scorer
from jaxhmm.markov.smoothing import KneserNey
from jaxhmm.markov.tally import Tally, reading_for
from jaxhmm.markov.text import owners
from jaxhmm.markov.vocabulary import in_order
from jaxhmm.module import Module, static
from jaxhmm.paths import Segment


@final
class MarkovClassifier(Module):
    """Gives a sequence to the class with the largest log P(class) + log P(sequence | class).

    Args:
        models: a `MarkovChain` or an `HMM` for each class, or a mapping from classes to them.
            Fitted chains are estimated again from their counts, over one shared alphabet.
        priors: a probability for each class, in order or as a mapping; by default equal.
        classes: their labels; by default 0, 1 and so on.
        normalise: whether to ignore differences of Unicode form, letter case and white space.
            Unless some model is a fitted chain, white space is a symbol like any other.

    Methods take one text, or a list of them, or whatever else the models take.

    >>> sources = [
    ...     MarkovChain([2 / 3, 1 / 3], [[1 / 2, 1 / 2], [1 / 11, 10 / 11]]),
    ...     MarkovChain([1 / 2, 1 / 2], [[0, 1], [1 / 3, 2 / 3]]),
    ... ]
    >>> classifier = MarkovClassifier(sources, priors=[0.75, 0.25], classes=[1, 2])
    >>> classifier.predict([0, 1, 1, 0])
    2
    """

    prior_logits: Array
    given: tuple[Any, ...]
    """The models, unless all are fitted chains, which `tables` then score together."""
    tables: tuple[Backoff, ...]
    tally: Tally | None = static()
    classes: tuple[Hashable, ...] = static()
    normalise: bool = static()

    def __init__(
        self,
        models: Iterable[Any] | Mapping[Hashable, Any],
        priors: Any = None,
        *,
        classes: Iterable[Hashable] | None = None,
        normalise: bool = True,
    ) -> None:
        if isinstance(models, Mapping):
            classes = list(models if classes is None else classes)
            models = [models[label] for label in classes]
        models = list(models)
        if not models or not all(hasattr(model, "log_likelihood") for model in models):
            raise TypeError("models must hold a MarkovChain or an HMM for each class.")
        labels = range(len(models)) if classes is None else classes
        classes = parameters.distinct("classes", labels, len(models), "models")
        prior_logits = _prior_logits(priors, classes)
        fitted = [i for i, model in enumerate(models) if _is_fitted(model)]
        tally = _shared([models[i].tally for i in fitted], normalise) if fitted else None
        if tally and len(fitted) < len(models):
            for member, place in enumerate(fitted):
                models[place] = MarkovChain.from_tally(tally.member(member))
            tally = None
        self._set(prior_logits, classes, normalise, tally, () if tally else tuple(models))

    @classmethod
    def fit(
        cls,
        texts: Any,
        labels: Iterable[Hashable],
        lengths: Any = None,
        *,
        order: int = 4,
        smoothing: KneserNey | float = smoothings.DEFAULT,
        tokens: Tokens = "characters",
        priors: Any = None,
        normalise: bool = True,
    ) -> "MarkovClassifier":
        """Fit a chain to each label's texts, as `MarkovChain.fit` does, over one shared alphabet.

        Without `priors`, each class has its share of the texts. Empty and missing texts are
        left out.
        """
        reading, estimator = reading_for(tokens, normalise), smoothings.read(smoothing)
        corpus = reading.read(texts, lengths, as_texts=True)
        classes, members = _read_labels(labels, corpus.lengths)
        sizes = np.bincount(members[corpus.lengths > 0], minlength=len(classes))
        if classes and not sizes.all():
            raise ValueError(f"Every text of the class {classes[sizes.argmin()]!r} is empty.")
        tally = Tally.of(corpus, reading, order, estimator, owners=members)
        del corpus  # its words may take more room than the tables will
        prior_logits = _prior_logits(sizes / sizes.sum() if priors is None else priors, classes)
        classifier = object.__new__(cls)
        classifier._set(prior_logits, classes, normalise, tally, ())
        return classifier

    def _arguments(self) -> dict[str, Any]:
        if self.tally is None:
            return super()._arguments()
        own = {"classes": self.classes, "priors": self.priors, "order": self.tables[0].order}
        return {**own, "normalise": self.normalise}

    @property
    def priors(self) -> Any:
        return _normalised(self._log_priors())

    @cached_property
    def models(self) -> tuple[Any, ...]:
        """Each class's model, as the classifier uses it."""
        if self.tally is None:
            return self.given
        members = map(self.tally.member, range(len(self.classes)))
        return tuple(map(MarkovChain.from_tally, members))

    def log_scores(self, texts: Any, lengths: Any = None) -> Any:
        """`[..., C]`: log P(class) + log P(text | class)."""
        if self.tally:
            return self._with_priors(self._scorer(self.tally).sequences(texts, lengths))
        texts = self._for_given(texts)
        scores = [model.log_likelihood(texts, lengths) for model in self.given]
        return self._with_priors(parameters.namespace(scores).stack(scores, -1))

    def predict_proba(self, texts: Any, lengths: Any = None) -> Any:
        """`[..., C]`: P(class | text), or zeros if no class can produce the text."""
        return _normalised(self.log_scores(texts, lengths))

    def predict(self, texts: Any, lengths: Any = None, *, reject: bool | float = False) -> Any:
        """The most probable class of one text, or a list of them; None if none can produce it.

        With `reject`, it is also None for a text unlike every class: one whose -log P under the
        best chain is over `reject` times what is usual for that chain (True means 1.4), or most
        of whose tokens no class has seen.
        """
        if reject:
            scores = self._scores_if_familiar(texts, lengths, reject)
        else:
            scores = self.log_scores(texts, lengths)
        best = np.where(scores.max(-1) > -np.inf, scores.argmax(-1), -1)
        return self._labels[best[..., None]][..., 0].tolist()

    def segment(self, text: Any, *, switch: float = 1e-6) -> list[Segment]:
        """Cut one mixed text into runs of one class, as `(start, end, class)`.

        `text[start:end]` is the run. `switch` is the probability, at each token, that the class is
        drawn again from the priors; a lower one gives fewer and longer runs.
        """
        if not all(isinstance(model, MarkovChain) for model in self.given):
            raise TypeError("segment needs each token's own score, so every model must be a chain.")
        text = as_text(text)
        if self.tally:
            scorer = self._scorer(self.tally)._replace(as_texts=False)
            reading, prepared, scores = scorer.vocabulary.reading, text, scorer.tokens(text, None)
        else:
            reading, prepared = self.given[0].vocabulary.reading, self._for_given(text)
            scores = [model.token_log_probs(prepared) for model in self.given]
            scores = scores if isinstance(scores[0], list) else np.stack(scores, -1)
        if isinstance(scores, list) or scores.ndim != 2:
            raise ValueError("segment takes one text or sequence; call it for each.")
        states = segmenting.best_classes(scores, self.priors, switch)
        if isinstance(text, str) and len(states):  # from tokens back to the text's characters
            tokens = reading.split(prepared)
            if reading.normalise or tokens != text:
                states = states[owners(text, tokens)]
        return paths.to_segments(states, self.classes)

    def _set(
        self,
        prior_logits: Array,
        classes: tuple,
        normalise: bool,
        tally: Tally | None,
        given: tuple,
    ) -> None:
        self._assign(prior_logits=prior_logits, classes=classes, normalise=normalise)
        self._assign(tally=tally, tables=tally.tables() if tally else (), given=given)

    def _scorer(self, tally: Tally) -> Scorer:
        return Scorer(tally.vocabulary, self._chunked, as_texts=True)

    @cached_property
    def _chunked(self) -> list[Chunked]:
        return list(map(Chunked, self.tables))

    @cached_property
    def _labels(self) -> np.ndarray:
        """By index, with None for -1."""
        return np.fromiter((*self.classes, None), object)

    def _log_priors(self) -> Any:
        if isinstance(self.prior_logits, Tracer):
            return parameters.log_softmax(self.prior_logits)
        return self._concrete_log_priors

    @cached_property
    def _concrete_log_priors(self) -> np.ndarray:
        logits = np.asarray(self.prior_logits, np.float64)
        return logits - np.logaddexp.reduce(logits)

    def _with_priors(self, log_likelihoods: Any) -> Any:
        return log_likelihoods + self._log_priors()[(None,) * (log_likelihoods.ndim - 1)]

    def _for_given(self, texts: Any) -> Any:
        """Data that can be read once for each model. The models' alphabets fold its case."""
        readings = [model.vocabulary.reading for model in self.given if _is_fitted(model)]
        if Reading("characters", normalise=True) in readings:
            return spelling.as_fitted_chains_count(texts)
        return spelling.composed(texts) if self.normalise else spelling.listed(texts)

    def _scores_if_familiar(self, texts: Any, lengths: Any, tolerance: float) -> np.ndarray:
        """`log_scores`, with -inf for a text unlike every class."""
        if self.tally is None:
            raise TypeError("reject needs fitted chains; put a threshold on log_scores instead.")
        scorer = self._scorer(self.tally)
        corpus = scorer.read(texts, lengths)
        log_likelihoods = scorer.totals(corpus)
        familiar = rejection.is_familiar(self.tally, corpus, log_likelihoods, tolerance)
        scores = self._with_priors(log_likelihoods)
        best = scores.argmax(-1, keepdims=True)
        return np.where(np.take_along_axis(familiar, best, -1), scores, -np.inf)


def _is_fitted(model: Any) -> bool:
    return getattr(model, "tally", None) is not None


def _normalised(log_weights: Any) -> Any:
    """Probabilities along the last axis, or zeros where every weight is zero."""
    xp = parameters.namespace(log_weights)
    peak = log_weights.max(-1, keepdims=True)
    weights = xp.exp(log_weights - xp.where(peak == -xp.inf, 0, peak))
    return weights / xp.where(peak == -xp.inf, 1, weights.sum(-1, keepdims=True))


def _prior_logits(priors: Any, classes: tuple) -> Array:
    if priors is None:
        priors = np.full(len(classes), 1 / len(classes))
    elif hasattr(priors, "keys"):  # a mapping or a Series, whose order need not be the classes'
        if strangers := set(priors.keys()) ^ set(classes):
            raise ValueError(f"priors and the classes differ over {strangers.pop()!r}.")
        priors = [priors[label] for label in classes]
    probs = parameters.probabilities("priors", priors)
    checks.expect_shape("priors", probs, (len(classes),), "one probability for each class.")
    return parameters.leaf("priors", parameters.log_rows("priors", probs))


def _shared(tallies: list[Tally], normalise: bool) -> Tally:
    readings = [tally.vocabulary.reading for tally in tallies]
    if len({reading.tokens for reading in readings}) > 1:
        raise ValueError("These chains split text into different tokens, so cannot be compared.")
    was_normalised = any(reading.normalise for reading in readings)
    return Tally.shared(tallies, replace(readings[0], normalise=normalise or was_normalised))


def _read_labels(labels: Any, lengths: np.ndarray) -> tuple[tuple, np.ndarray]:
    """The classes, and each text's index among them."""
    if lengths.ndim != 1 or isinstance(labels, str | bytes) or getattr(labels, "ndim", 1) != 1:
        raise ValueError("fit takes a flat list of texts, and a flat list with a label for each.")
    labels = as_list(labels)
    if len(labels) != len(lengths):
        raise ValueError(f"There are {len(lengths)} texts, but {len(labels)} labels.")
    classes = in_order(labels)
    indices = {label: index for index, label in enumerate(classes)}
    members = np.array([indices.get(label, -1) for label in labels], int)
    shown = np.fromiter(labels, object, len(labels))
    checks.reject("labels", shown, (members < 0) & (lengths > 0), "every text needs a label.")
    return classes, np.maximum(members, 0)
