"""What a model predicts, and how well it suits data."""
