"""Identify languages beside fastText, or compare settings on splits of the training sentences.

    JAXHMM_DATA=folder python benchmarks/languages.py [--cache folder]
    JAXHMM_DATA=folder python benchmarks/languages.py --tune

The data folder holds `langid/train` and `langid/test`, each with one text file a language.
"""

import argparse
import os
import random
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from judging import race, timed

from jaxhmm import KneserNey, MarkovClassifier

Sentences = dict[str, list[str]]
FOLDS, SHORT = 5, 20
SETTINGS = [
    *({"order": order} for order in (2, 3, 4, 5)),
    *({"smoothing": KneserNey(*pair)} for pair in [(0.75, 0), (0.85, 0.2), (0.85, 0.5)]),
    {"order": 2, "smoothing": 0.01},
    {"normalise": False},
]
WITHHELD = ["el", "fi", "nl", "pl", "ro", "sk", "tr", "uk"]  # to stand for unknown languages


def read(folder: Path) -> Sentences:
    return {x.stem: x.read_text("utf-8").splitlines() for x in sorted(folder.glob("*.txt"))}


def flat(sentences: Sentences) -> tuple[list[str], list[str]]:
    """Texts and labels, shuffled, since a run of one language would flatter the caches."""
    rows = [(text, language) for language, texts in sentences.items() for text in texts]
    random.Random(0).shuffle(rows)
    return [text for text, _ in rows], [language for _, language in rows]


def split(sentences: Sentences, fold: int) -> tuple[Sentences, Sentences]:
    """Hold out a stretch of each file, since neighbouring sentences share their subject."""
    kept, held = {}, {}
    for language, texts in sentences.items():
        start, end = (len(texts) * edge // FOLDS for edge in (fold, fold + 1))
        kept[language], held[language] = texts[:start] + texts[end:], texts[start:end]
    return kept, held


def accuracies(predict: Any, sentences: Sentences) -> np.ndarray:
    """On whole sentences and on their beginnings, with every language counting equally."""
    return np.mean(
        [
            [predict([x[:size] for x in texts]).count(label) / len(texts) for size in (None, SHORT)]
            for label, texts in sentences.items()
        ],
        axis=0,
    )


def row(*cells: Any) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def percent(*shares: float) -> list[str]:
    return [f"{share:.2%}" for share in shares]


def tune(sentences: Sentences) -> None:
    splits = [split(sentences, fold) for fold in range(FOLDS)]
    row("Setting", "Whole", f"First {SHORT}")
    for setting in SETTINGS:
        found = [
            accuracies(MarkovClassifier.fit(*flat(kept), **setting).predict, held)
            for kept, held in splits
        ]
        row(setting, *percent(*np.mean(found, axis=0)))

    kept, held = splits[0]
    known = [language for language in sentences if language not in WITHHELD]
    classifier = MarkovClassifier.fit(*flat({language: kept[language] for language in known}))
    row("reject", "Known languages rejected", *WITHHELD)
    for tolerance in 1.2, 1.3, 1.4, 1.5, 1.6:
        groups = [[x for language in known for x in held[language]], *map(held.get, WITHHELD)]
        shares = [classifier.predict(x, reject=tolerance).count(None) / len(x) for x in groups]
        row(tolerance, *percent(*shares))

    classifier, (texts, labels) = MarkovClassifier.fit(*flat(kept)), flat(held)
    mixed = " ".join(texts)
    truth = np.repeat(labels, [len(text) + 1 for text in texts])
    row("switch", "Characters in the right run")
    for switch in 1e-2, 1e-4, 1e-6, 1e-8:
        runs = classifier.segment(mixed, switch=switch)
        right = sum((truth[start:end] == label).sum() for start, end, label in runs)
        row(switch, *percent(right / len(mixed)))


def fasttext_model(sentences: Sentences, dimensions: int, cache: Path) -> Any:
    import fasttext

    saved, lines = cache / f"fasttext-{dimensions}.bin", cache / "fasttext.txt"
    if not saved.exists():
        rows = zip(*flat(sentences), strict=True)
        lines.write_text("".join(f"__label__{label} {text}\n" for text, label in rows), "utf-8")
        options = {"minn": 1, "maxn": 5, "epoch": 50, "lr": 0.5, "thread": 1, "verbose": 0}
        seconds, model = timed(
            lambda: fasttext.train_supervised(str(lines), dim=dimensions, **options)
        )
        print(f"fastText with {dimensions} dimensions trained in {seconds:.0f} s")
        model.save_model(str(saved))
    return fasttext.load_model(str(saved))


def fasttext_labels(model: Any, texts: list[str]) -> list[str]:
    return [labels[0].removeprefix("__label__") for labels in model.predict(texts)[0]]


def compare(train: Sentences, test: Sentences, cache: Path) -> None:
    peers = {f"fastText {size}": fasttext_model(train, size, cache) for size in (100, 16)}
    texts = flat(test)[0]
    training, classifier = timed(partial(MarkovClassifier.fit, *flat(train)))
    inputs = {
        "one short string": [texts[0][:SHORT]],
        "100 sentences": texts[:100],
        "all sentences": texts,
        f"their first {SHORT} characters": [text[:SHORT] for text in texts],
        "all as one string": [" ".join(texts)],
    }
    print(f"JAX {jax.__version__}; trained in {training:.2f} s\n")
    row(
        "Input", "Ours, ms", "M characters/s", *(f"Times {name}" for name in peers), "First call, s"
    )
    for name, batch in inputs.items():
        # Their plain call is timed, without turning its answers into labels.
        calls = {"ours": classifier.predict} | {x: model.predict for x, model in peers.items()}
        first = timed(partial(classifier.predict, batch))[0]
        ours, *theirs = race({x: partial(call, batch) for x, call in calls.items()}).values()
        rate, ratios = sum(map(len, batch)) / ours / 1e6, [f"{x / ours:.2f}" for x in theirs]
        row(name, f"{ours * 1e3:.2f}", f"{rate:.1f}", *ratios, f"{first:.2f}")

    print()
    row("System", "Whole", f"First {SHORT}")
    row("jaxhmm", *percent(*accuracies(classifier.predict, test)))
    for name, model in peers.items():
        row(name, *percent(*accuracies(partial(fasttext_labels, model), test)))


def main() -> None:
    parser = argparse.ArgumentParser(description="Benchmark language identification.")
    parser.add_argument("--tune", action="store_true", help="compare settings, on train/ alone")
    parser.add_argument("--cache", type=Path, help="a folder to keep fastText's models in")
    options = parser.parse_args()
    if "JAXHMM_DATA" not in os.environ:
        sys.exit("Set JAXHMM_DATA to the folder of public data sets.")
    data = Path(os.environ["JAXHMM_DATA"]) / "langid"
    if options.tune:
        return tune(read(data / "train"))
    with tempfile.TemporaryDirectory() as scratch:
        compare(read(data / "train"), read(data / "test"), options.cache or Path(scratch))


if __name__ == "__main__":
    main()
