"""Turning a regular expression into a grammar for an answer. Workers load schemas, so this imports no torch."""

import llguidance


def grammar_of(pattern: str) -> str:
    """Return the llguidance grammar of an answer that matches the regular expression `pattern`."""
    # A model may start with a space, and end with a full stop or with the space before further, unwanted words.
    return llguidance.LLMatcher.grammar_from_regex(f" ?(?:{pattern})[. ]?")


def check_pattern(pattern: str) -> None:
    """Raise `ValueError` if `pattern` is not a regular expression that constrained decoding supports."""
    error = llguidance.LLMatcher.validate_grammar(grammar_of(pattern))
    if error:
        raise ValueError(f"the pattern is not a plain regular expression: {' '.join(error.split())[:200]}")
