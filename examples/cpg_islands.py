"""Find CpG islands in a FASTA file, plain or .gz, and write them as BED.

    python examples/cpg_islands.py genome.fa.gz > islands.bed

A summary of each record goes to standard error. Needs the `examples` extra, for Biopython.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from fileinput import hook_compressed

import numpy as np
from Bio import SeqIO

from jaxhmm import HMM, emissions

AMBIGUOUS = "NRYSWKMBDHVX"

# P(next base | base) inside and outside islands: Durbin, Eddy, Krogh and Mitchison 1998, ch. 3.
INSIDE = [
    [0.180, 0.274, 0.426, 0.120],
    [0.171, 0.368, 0.274, 0.188],
    [0.161, 0.339, 0.375, 0.125],
    [0.079, 0.355, 0.384, 0.182],
]
OUTSIDE = [
    [0.300, 0.205, 0.285, 0.210],
    [0.322, 0.298, 0.078, 0.302],
    [0.248, 0.246, 0.298, 0.208],
    [0.177, 0.239, 0.292, 0.292],
]


def cpg_model(leave: float = 1e-3, enter: float = 1e-5) -> HMM:
    """Eight states: each base, inside an island (+) or outside (-)."""
    inside, outside = (np.divide(p, np.sum(p, 1, keepdims=True)) for p in (INSIDE, OUTSIDE))
    anywhere = np.full((4, 4), 1 / 4)
    transition = np.block(
        [[(1 - leave) * inside, leave * anywhere], [enter * anywhere, (1 - enter) * outside]]
    )
    bases = emissions.Categorical(np.tile(np.eye(4), (2, 1)), symbols="ACGT", missing=AMBIGUOUS)
    names = [base + side for side in "+-" for base in "ACGT"]
    return HMM(np.full(8, 1 / 8), transition, bases, states=names)


def gc_model() -> HMM:
    """Two states, poor (-) and rich (+) in G and C; for genomes without CpG islands."""
    probs = [[0.3, 0.2, 0.2, 0.3], [0.2, 0.3, 0.3, 0.2]]
    bases = emissions.Categorical(probs, symbols="ACGT", missing=AMBIGUOUS)
    return HMM([0.5, 0.5], [[0.999, 0.001], [0.001, 0.999]], bases, states=["AT-", "GC+"])


MODELS = {"cpg": cpg_model, "gc": gc_model}


def contigs(sequence: str) -> Iterator[tuple[int, str]]:
    """The stretches between assembly gaps, each with its offset.

    Viterbi would fill a long gap with the likeliest bases, and those look like an island.
    """
    start = 0
    for gap in re.finditer(f"[{AMBIGUOUS}]{{10,}}", sequence, re.IGNORECASE):
        yield start, sequence[start : gap.start()]
        start = gap.end()
    yield start, sequence[start:]


def islands(model: HMM, sequence: str) -> tuple[list[tuple[int, int]], float, float]:
    """The islands' half-open intervals, the log-likelihood and the Viterbi score."""
    is_island = np.array([str(name).endswith("+") for name in model.states])
    found, log_likelihood, score = [], 0.0, 0.0
    for offset, contig in contigs(sequence):
        path = model.viterbi(contig)
        inside = is_island[np.asarray(path.states)]
        edges = offset + np.flatnonzero(np.diff(inside, prepend=False, append=False))
        found += zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True)
        log_likelihood += float(model.log_likelihood(contig))
        score += float(path.log_prob)
    return found, log_likelihood, score


def write_bed(fasta: str, model: HMM) -> None:
    record = None
    with hook_compressed(fasta, "r", encoding="utf-8-sig") as text:
        for record in SeqIO.parse(text, "fasta-pearson"):
            if not record.id:
                raise ValueError("a record has no name after its '>'")
            try:
                found, log_likelihood, score = islands(model, str(record.seq))
            except ValueError as error:
                raise ValueError(f"record {record.id} is not DNA: {error}") from None
            for start, end in found:
                print(record.id, start, end, sep="\t")
            print(
                f"{record.id}: {len(record)} bases, {len(found)} islands, "
                f"log-likelihood {log_likelihood:.1f}, Viterbi score {score:.1f}",
                file=sys.stderr,
            )
    if record is None:
        raise ValueError("no FASTA record found; each starts with a line '>name'")


def main() -> None:
    parser = argparse.ArgumentParser(description="Find CpG islands, and write them as BED.")
    parser.add_argument("fasta", help="a FASTA file in UTF-8, plain or ending in .gz")
    parser.add_argument("--model", choices=MODELS, default="cpg", help="gc finds GC-rich runs")
    options = parser.parse_args()
    try:
        write_bed(options.fasta, MODELS[options.model]())
    except (OSError, EOFError, ValueError) as error:
        sys.exit(f"{options.fasta}: {error}")


if __name__ == "__main__":
    main()
