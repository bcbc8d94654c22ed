"""The format: every kind that a file may hold, with its keys.

Files outlive releases, so no kind or key here may be renamed or change its meaning. When a field
is renamed, point its key at the new name with `of=`; when it is stored another way, convert it in
`of=` and in the kind's `build`. A new kind needs a row here, one in docs/saving.md, and a file in
tests/saved.
"""

from functools import partial
from typing import Any

import numpy as np

from jaxhmm import emissions as e
from jaxhmm.core.structures import Banded
from jaxhmm.markov.chain import MarkovChain
from jaxhmm.markov.classifier import MarkovClassifier
from jaxhmm.markov.counts import Counts
from jaxhmm.markov.smoothing import Additive, KneserNey
from jaxhmm.markov.tally import Tally
from jaxhmm.model import HMM
from jaxhmm.saving import custom, rebuild
from jaxhmm.saving.forms import (
    Choice,
    Each,
    Flag,
    Floats,
    Form,
    Integers,
    Kind,
    Labels,
    Logits,
    Maybe,
    Nested,
    Whole,
)
from jaxhmm.transitions.dynamics import Driven, Dwelling, Dynamics, Listed, Matrix

_Logs = partial(Floats, range="finite or -inf")
_LogOdds = partial(Floats, range="a number or infinite")
_Precision = partial(Choice, ("float32", "float64"))
_EMISSION = Nested(e.Emission)
_NOISE: dict[str, Any] = {"log_scale": Floats(None), "tied": Flag()}
_REGRESSION: dict[str, Any] = {
    "levels": Floats("Kd"),
    "gains": Floats("KdP"),
    "origin": Floats("KP"),
    "spread": Floats("KP", "positive"),
}
_CLASSES: dict[str, Any] = {
    "classes": Labels("C"),
    "prior_logits": Logits("C"),
    "normalise": Flag(of=lambda x: bool(x.normalise)),
}

KINDS = {
    "hmm": Kind(
        HMM,
        rebuild.hmm,
        states=Labels("K"),
        initial_logits=Logits("K"),
        transition_logits=_Logs(None),
        final_logits=Maybe(_Logs("R")),
        dynamics=Nested(Dynamics),
        emission=_EMISSION,
    ),
    # Dynamics.
    "matrix": Kind(Matrix, order=Whole(1, 64)),
    "edges": Kind(
        Listed,
        rebuild.listed,
        num_states=Whole(1, of="size"),
        sources=Integers("E", of="graph.sources"),
        targets=Integers("E", of="graph.targets"),
        banded=Flag(of=lambda x: x.kind is Banded),
        as_matrix=Flag(),
    ),
    "durations": Kind(Dwelling, logits=Logits("KD")),
    "logit": Kind(
        Driven,
        rebuild.driven,
        coefficients=Floats("KKP"),
        spread=Floats("P", "positive"),
        pinned=Integers("KK", high=1, of=lambda x: np.reshape(x.pinned, (x.size, -1)) * 1),
    ),
    # Emissions.
    "categorical": Kind(
        e.Categorical,
        rebuild.categorical,
        logits=Logits("KQ"),
        symbols=Labels("S", of="alphabet.symbols"),
        unseen=Flag(of="takes_unseen"),
        missing=Each("M", Form(), of="alphabet.missing"),
    ),
    "multinomial": Kind(e.Multinomial, logits=Logits("KQ"), trials=Whole(0, 2**63 - 1)),
    "bernoulli": Kind(e.Bernoulli, logits=_LogOdds("Kd")),
    "poisson": Kind(e.Poisson, log_rates=_Logs("Kd")),
    "negative_binomial": Kind(e.NegativeBinomial, log_means=Floats("Kd"), log_shapes=Floats("Kd")),
    "gamma": Kind(e.Gamma, log_means=Floats("Kd"), log_shapes=Floats("Kd")),
    "student_t": Kind(
        e.StudentT, locations=Floats("Kd"), log_scales=Floats("Kd"), log_dofs=Floats("Kd")
    ),
    "von_mises": Kind(e.VonMises, angles=Floats("Kd"), log_concentrations=Floats("Kd")),
    "gaussian": Kind(e.Gaussian, partial(rebuild.normal, e.Gaussian), means=Floats("Kd"), **_NOISE),
    "linear_regression": Kind(
        e.LinearRegression, partial(rebuild.normal, e.LinearRegression), **_REGRESSION, **_NOISE
    ),
    "autoregression": Kind(e.Autoregression, rebuild.autoregression, **_REGRESSION, **_NOISE),
    "logistic_regression": Kind(
        e.LogisticRegression,
        levels=Floats("K"),
        gains=Floats("KP"),
        origin=Floats("KP"),
        spread=Floats("KP", "positive"),
    ),
    "zero_inflated": Kind(
        e.ZeroInflated, rebuild.zero_inflated, zero_logits=_LogOdds("K"), base=_EMISSION
    ),
    "mixture": Kind(
        e.Mixture, rebuild.mixture, logits=Logits("KM"), components=Each("M", _EMISSION)
    ),
    "independent": Kind(
        e.Independent,
        rebuild.independent,
        parts=Each("M", _EMISSION),
        names=Maybe(Each("M", Form())),
    ),
    "recent": Kind(e.Recent, e.Recent, base=_EMISSION, memory=Whole(1, 64)),
    "custom": Kind(
        e.Custom,
        on_load=custom.with_functions,
        name=Form(of=custom.name_of),
        num_states=Whole(1),
        event_shape=Each("A", Whole()),
        num_inputs=Whole(),
        lags=Whole(of="num_lags"),
        layout=Form(of=custom.layout_of),
        paths=Each("L", Form(), of=lambda x: custom.paths_of(x.params)),
        leaves=Each("L", custom.Leaf(), of=custom.leaves_of),
    ),
    "subclass": Kind(
        e.Emission,
        on_load=custom.with_class,
        when=lambda x: not type(x).__module__.startswith("jaxhmm."),
        name=Form(of=custom.name_of),
        fields=custom.Parameters(of=custom.fields_of),
    ),
    # Chains and classifiers.
    "chain": Kind(
        MarkovChain,
        rebuild.chain,
        when=lambda x: x.tally is None,
        symbols=Labels("Q"),
        order=Whole(0, 64, of="table.order"),
        initial_logits=_Logs(None, of="table.initial_logits"),
        transition_logits=Logits(None, of="table.transition_logits"),
    ),
    "fitted_chain": Kind(
        MarkovChain,
        on_load=rebuild.fitted_chain,
        when=lambda x: x.tally is not None,
        precision=_Precision(of=lambda x: rebuild.precision_of((x.table,), x.tally)),
        tally=Nested(Tally),
    ),
    "classifier": Kind(
        MarkovClassifier,
        rebuild.classifier,
        when=lambda x: x.tally is None,
        **_CLASSES,
        models=Each("C", Nested((HMM, MarkovChain))),
    ),
    "fitted_classifier": Kind(
        MarkovClassifier,
        on_load=rebuild.fitted_classifier,
        when=lambda x: x.tally is not None,
        **_CLASSES,
        precision=_Precision(of=lambda x: rebuild.precision_of(x.tables, x.tally)),
        tally=Nested(Tally),
    ),
    "tally": Kind(
        Tally,
        rebuild.tally,
        symbols=Labels("Q", of="vocabulary.symbols"),
        tokens=Choice(("characters", "words", None), of="vocabulary.reading.tokens"),
        normalise=Flag(of=lambda x: bool(x.vocabulary.reading.normalise)),
        classes_with=Integers("T", high=1 << 20),
        counts=Each("C", Nested(Counts)),
        smoothings=Each("C", Nested((KneserNey, Additive))),
    ),
    "counts": Kind(Counts, Counts, grams=Integers("MN"), times=Integers("N", 1, 1 << 53)),
    "kneser_ney": Kind(KneserNey, KneserNey, discount=Form(), growth=Form()),
    "additive": Kind(Additive, rebuild.additive, pseudocount=Form()),
}
