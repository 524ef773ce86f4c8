"""Extracting a made-up invoice with a scripted model, and reading its record."""

import inksift

from .made_up_invoices import PARTIES
from .scripted_reader import Attentive, Scripted


def extract(file, schema="invoice-items", script=None, **kwargs):
    """Without a `script`, the model reads what is printed."""
    reader = Attentive(PARTIES) if script is None else Scripted(script)
    kwargs |= {"compression": "focus"} if script is None else {}
    return inksift.pipeline(reader, reranker="", num_workers=0).extract(file, schema, **kwargs)


def values(record):
    return {name: each["value"] for name, each in record["fields"].items()}


def sources(record):
    return {each["source"] for each in record["fields"].values()} - {None}
