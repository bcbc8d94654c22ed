"""A second-order part-of-speech tagger, which guesses unseen words from their endings.

python examples/tagger.py TRAIN.tsv [TEST.tsv]

The files hold `word<TAB>tag` on each line, with a blank line between sentences. With a test file
it prints the accuracy; without one it tags the sentences on standard input.
"""

import argparse
import sys
from collections import Counter, defaultdict
from itertools import accumulate
from pathlib import Path

import jax
import numpy as np

from jaxhmm import HMM, emissions, transitions
from jaxhmm.module import static

RARE = 10  # words seen at most this often stand in for the unseen
LONGEST_ENDING = 6
ROW = 128  # words
START = ""  # the word that the start state emits, put before each sentence


def endings(word):
    """From the empty one up, with whether the word has a capital."""
    capital = word[:1].isupper()
    return [(capital, word[len(word) - n :]) for n in range(min(len(word), LONGEST_ENDING) + 1)]


class Rows(dict):
    """The row of each known word and ending. An unseen word takes the best that fits it."""

    __hash__, __eq__ = object.__hash__, object.__eq__

    def __missing__(self, word):
        if (row := self.get(word.lower())) is not None:
            return row
        capital = word[:1].isupper()
        for start in range(max(len(word) - LONGEST_ENDING, 0), len(word) + 1):
            if (row := self.get((capital, word[start:]))) is not None:
                return row


class Words(emissions.Emission):
    """log P(tag | word) - log P(tag), which is log P(word | tag) up to a constant."""

    scores: jax.Array  # [rows, tags]
    rows: Rows = static()

    @property
    def num_states(self):
        return self.scores.shape[1]

    def encode(self, data):
        rows = map(self.rows.__getitem__, data.ravel().tolist())
        return np.fromiter(rows, np.int32, data.size).reshape(data.shape)

    def log_density(self, x):
        return self.scores[x]


def learn_words(pairs, size):
    """`pairs` are words and their tags' numbers. Each estimate leans on a shorter ending's."""
    seen = Counter(word for word, _ in pairs)
    counts = defaultdict(lambda: np.zeros(size))
    for (word, tag), times in Counter(pairs).items():
        counts[word][tag] += times
        for ending in endings(word) if seen[word] <= RARE else ():
            counts[ending][tag] += 1
    tags = np.bincount([tag for _, tag in pairs], minlength=size) / len(pairs)

    def leaning(key, shorter, weight):
        return (counts[key] + weight * shorter) / (counts[key].sum() + weight)

    probs = {(capital, ""): leaning((capital, ""), tags, 1) for capital in (False, True)}
    for key in sorted((key for key in counts if isinstance(key, tuple)), key=lambda x: len(x[1])):
        if key[1]:
            probs[key] = leaning(key, probs[key[0], key[1][1:]], 5)
    for word in seen:
        probs[word] = leaning(word, next(probs[x] for x in endings(word)[::-1] if x in probs), 0.5)
    probs[START], tags[0] = np.eye(size)[0], 1
    with np.errstate(divide="ignore"):
        scores = np.log(np.array(list(probs.values())) / tags)
    return Words(jax.numpy.asarray(scores), Rows({key: row for row, key in enumerate(probs)}))


def learn_moves(path, size):
    """Tag triples' frequencies, leaning on pairs and then single tags as Witten and Bell's do."""
    counts = np.zeros((size,) * 3)
    np.add.at(counts, (path[:-2], path[1:-1], path[2:]), 1)
    probs = counts.sum((0, 1)) / counts.sum()
    for table in counts.sum(0), counts:
        weight = 3 * np.maximum((table > 0).sum(-1, keepdims=True), 1)
        probs = (table + weight * probs) / (table.sum(-1, keepdims=True) + weight)
    probs[:, 0] = probs[0, 0]  # a sentence does not depend on the one before
    return transitions.HigherOrder(probs)


def train(sentences):
    tags = ["<start>", *sorted({tag for sentence in sentences for _, tag in sentence})]
    number = {tag: index for index, tag in enumerate(tags)}
    pairs = [(word, number[tag]) for sentence in sentences for word, tag in sentence]
    path = [0, *(n for words in sentences for n in (0, *(number[tag] for _, tag in words))), 0]
    size = len(tags)
    return HMM(np.eye(size)[0], learn_moves(path, size), learn_words(pairs, size), states=tags)


def tag(model, sentences):
    """Sentences are put end to end in rows of about one length, so that little is padding."""
    rows = [[]]
    for words in sentences:
        if len(rows[-1]) + len(words) >= ROW:
            rows.append([])
        rows[-1] += START, *words
    tags = model.names(np.concatenate(model.viterbi(rows).states))
    ends = accumulate(len(words) + 1 for words in sentences)
    return [tags[end - len(words) : end] for words, end in zip(sentences, ends, strict=True)]


def read(path):
    sentences = [[]]
    for number, line in enumerate(Path(path).read_text("utf-8-sig").split("\n"), 1):
        fields = [field.strip() for field in line.rstrip().split("\t")]
        if not any(fields):
            sentences.append([])
        elif len(fields) == 2 and all(fields):
            sentences[-1].append(tuple(fields))
        else:
            raise ValueError(f"{path}, line {number}: {line!r} is not word<TAB>tag")
    if not any(sentences):
        raise ValueError(f"{path} holds no sentences")
    return list(filter(None, sentences))


def main():
    parser = argparse.ArgumentParser(description="Train and run a part-of-speech tagger.")
    parser.add_argument("train")
    parser.add_argument("test", nargs="?")
    options = parser.parse_args()
    try:
        model, test = train(read(options.train)), options.test and read(options.test)
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    if test:
        found = tag(model, [[word for word, _ in sentence] for sentence in test])
        right = np.concatenate(found) == [tag for sentence in test for _, tag in sentence]
        print(f"{right.mean():.2%} of {len(right)} tags are right")
    elif sentences := [line.split() for line in sys.stdin]:
        for words, tags in zip(sentences, tag(model, sentences), strict=True):
            print(*map("{}/{}".format, words, tags))


if __name__ == "__main__":
    main()
