"""Time the tagger of the examples beside NLTK's TnT, from lists of words to lists of tags.

JAXHMM_DATA=folder python benchmarks/tagging.py    # it holds pos_ewt/{train,dev,test}.tsv
"""

import os
import runpy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import judging
import numpy as np
from nltk.tag import tnt

example = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "tagger.py"))
folder = Path(os.environ["JAXHMM_DATA"]) / "pos_ewt"
train, other, test = (example["read"](folder / f"{name}.tsv") for name in ("train", "dev", "test"))
right = np.array([tag for sentence in test for _, tag in sentence])
other, test = ([[word for word, _ in sentence] for sentence in part] for part in (other, test))


def ours() -> Callable:
    return partial(example["tag"], model)


def theirs() -> Callable:
    peer = tnt.TnT()
    peer.train(train)
    return lambda sentences: [[tag for _, tag in peer.tag(words)] for words in sentences]


# TnT remembers each word that it has tagged, so it is trained anew for every round.
model, rounds = example["train"](train), {"jaxhmm": [], "TnT": []}
for _ in range(5):
    for name, tagger in ("jaxhmm", ours()), ("TnT", theirs()):
        rounds[name].append([judging.timed(partial(tagger, part)) for part in (other, test, test)])

print("| Tagger | Accuracy | Words a second, new text | The same text again | First call, s |")
print("|---|--:|--:|--:|--:|")
for name, results in rounds.items():
    accuracy = np.mean(np.concatenate(results[0][1][1]) == right)
    new, again = (len(right) / median(calls[i][0] for calls in results) for i in (1, 2))
    print(f"| {name} | {accuracy:.2%} | {new:,.0f} | {again:,.0f} | {results[0][0][0]:.1f} |")
