"""Visible Markov chains of any order, and the classifier that compares them."""
