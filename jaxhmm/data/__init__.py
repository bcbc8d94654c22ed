"""From what users hold to arrays: symbols, missing values, ragged batches and parameters."""
