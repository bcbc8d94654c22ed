"""Time the tagger of the examples beside NLTK's TnT, from lists of words to lists of tags.

JAXHMM_DATA=folder python benchmarks/tagging.py    # it holds pos_ewt/train.tsv and test.tsv
"""

import os
import runpy
from pathlib import Path

import judging
import numpy as np
from nltk.tag import tnt

example = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "tagger.py"))
folder = Path(os.environ["JAXHMM_DATA"]) / "pos_ewt"
train, test = (example["read"](folder / name) for name in ("train.tsv", "test.tsv"))
sentences = [[word for word, _ in sentence] for sentence in test]
right = np.array([tag for sentence in test for _, tag in sentence])

model, peer = example["train"](train), tnt.TnT()
peer.train(train)
calls = {
    "jaxhmm": lambda: example["tag"](model, sentences),
    "TnT": lambda: [[tag for _, tag in peer.tag(words)] for words in sentences],
}
first = {name: judging.timed(call) for name, call in calls.items()}
print("| Tagger | Accuracy | Words a second | First call, s |\n|---|--:|--:|--:|")
for name, seconds in judging.race(calls).items():
    accuracy = np.mean(np.concatenate(first[name][1]) == right)
    print(f"| {name} | {accuracy:.2%} | {len(right) / seconds:,.0f} | {first[name][0]:.1f} |")
