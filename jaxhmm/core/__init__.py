"""Pure functions on log-potentials. Nothing here knows a model."""
