"""Defaults that the command line shows without importing Transformers."""

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"
