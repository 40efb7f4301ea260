"""Tools for workflow.yaml. The model reads each function's docstring and annotations."""


def count_words(text: str) -> int:
    """Count the words in a text.

    Args:
        text: The whole text.
    """
    return len(text.split())
