"""Drawn pages with their labels, for training, tests and the demo."""
