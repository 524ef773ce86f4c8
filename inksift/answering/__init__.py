"""Answering questions about a document: which pages to read, and which of their readings is the answer."""
