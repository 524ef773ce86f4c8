"""A regular expression as the grammar of an answer. Workers load schemas, so this imports no torch."""

import llguidance


def grammar_of(pattern: str) -> str:
    # A model starts with a space, and may end with a full stop, or with the space before words that are not wanted.
    return llguidance.LLMatcher.grammar_from_regex(f" ?(?:{pattern})[. ]?")


def check_pattern(pattern: str) -> None:
    if error := llguidance.LLMatcher.validate_grammar(grammar_of(pattern)):
        raise ValueError(f"the pattern is not a plain regular expression: {' '.join(error.split())[:200]}")
