"""The document-question-answering pipeline."""
