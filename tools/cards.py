"""A guard's tool: keeps payment card numbers away from the model."""

import re


def holds_card_number(text: str) -> bool:
    """Tell whether a text holds 13 to 19 digits that pass the Luhn check, as a card's do."""
    for found in re.finditer(r"(?<!\d)\d(?:[ -]?\d){12,}", text):
        groups = re.split("[ -]", found[0])
        # An expiry date or a security code may follow the number.
        numbers = ("".join(groups[:count]) for count in range(1, min(len(groups), 19) + 1))
        if any(13 <= len(number) <= 19 and _passes_luhn(number) for number in numbers):
            return True
    return False


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number)]
    doubled = [sum(divmod(2 * digit, 10)) for digit in digits[1::2]]
    return (sum(digits[::2]) + sum(doubled)) % 10 == 0
