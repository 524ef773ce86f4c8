"""Extracting the typed fields of a schema from documents, and flagging those that a person should check."""
