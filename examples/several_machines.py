"""Fit and decode over several processes, each of which holds only its share of the sequences.

srun python examples/several_machines.py                        # under Slurm
python examples/several_machines.py --coordinator HOST:PORT --processes 2 --rank 0    # by hand
"""

import argparse

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

import jaxhmm
from jaxhmm import HMM, emissions, transitions


def load(number):
    """Stands in for reading one sequence from a file."""
    rng = np.random.default_rng(number)
    states = (rng.random(rng.integers(100, 400)) < 0.05).cumsum() % 2
    return rng.normal(3 * states, 1 + states)


def main():
    parser = argparse.ArgumentParser(description="Fit and decode over several processes.")
    parser.add_argument("--coordinator", help="HOST:PORT of rank 0; by default found by JAX")
    parser.add_argument("--processes", type=int)
    parser.add_argument("--rank", type=int)
    options = parser.parse_args()
    if options.coordinator:
        jax.distributed.initialize(
            options.coordinator,
            options.processes,
            options.rank,
            cluster_detection_method="deactivate",
            coordinator_bind_address=options.coordinator,
        )
    else:
        jax.distributed.initialize()

    share = [load(number) for number in range(jax.process_index(), 64, jax.process_count())]
    guess = HMM([0.5, 0.5], transitions.sticky(2), emissions.Gaussian([-1, 1], [4, 4]))
    result = jaxhmm.fit_em(guess, share, distributed=True)
    means = np.asarray(result.model.emission.means)
    print(f"log-likelihood {result.log_likelihood:.3f}, means {means[0]:.4f} {means[1]:.4f}")

    # Decoding exchanges nothing. One global batch puts every device of every process to work.
    rows = -(-64 // jax.device_count()) * jax.local_device_count()
    batch, lengths = np.zeros((rows, 400), np.float32), np.zeros(rows, np.int32)
    for row, sequence in enumerate(share):
        batch[row, : len(sequence)], lengths[row] = sequence, len(sequence)
    mesh = jax.make_mesh((jax.device_count(),), ("batch",))
    sharding = NamedSharding(mesh, PartitionSpec("batch"))
    path = result.model.viterbi(*jax.make_array_from_process_local_data(sharding, (batch, lengths)))
    own = sum(int((shard.data == 1).sum()) for shard in path.states.addressable_shards)
    print(f"process {jax.process_index()} has {own} steps in state 1")


if __name__ == "__main__":
    main()
