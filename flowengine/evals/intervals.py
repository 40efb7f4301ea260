"""95% intervals for the mean of bounded values.

They invert the score test: a mean is ruled out if the sample lies over 1.96 standard errors from
it, with the variance of the likeliest distribution that has this mean. That distribution may put
weight on a bound that the sample never reached, so 20 perfect rows do not prove a perfect
workflow. For booleans this is Wilson's interval, and for their paired differences Tango's.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

_Z = 1.959963984540054
_HALVINGS = 36


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float


def mean_of(scores: Iterable[float]) -> Estimate:
    """Of one or more scores from 0 to 1."""
    return _estimate(Counter(scores), 0.0, 1.0)


def change_of(pairs: Iterable[tuple[float, float]]) -> Estimate:
    """Each pair is one row's score, before and after."""
    return _estimate(Counter(after - before for before, after in pairs), -1.0, 1.0)


def _estimate(counts: Counter[float], least: float, most: float) -> Estimate:
    mean = math.fsum(value * count for value, count in counts.items()) / counts.total()
    low = _lower_limit(counts, mean, least)
    high = -_lower_limit({-value: count for value, count in counts.items()}, -mean, -most)
    return Estimate(*(round(value, 9) + 0.0 for value in (mean, low, high)))


def _lower_limit(counts: Mapping[float, int], mean: float, least: float) -> float:
    size, ruled_out, possible = sum(counts.values()), least, mean
    if mean - least < 1e-12:
        return least
    for _ in range(_HALVINGS):
        tried = (ruled_out + possible) / 2
        if tried >= mean:
            break
        # The likeliest weights are 1 / (1 + tilt * (value - tried)), and the statistic is
        # size * tilt * (mean - tried). So it is enough to ask if the tilt is above this one.
        tilt = _Z**2 / (size * (mean - tried))
        pulls = (n * (value - tried) / (1 + tilt * (value - tried)) for value, n in counts.items())
        if tilt * (tried - least) < 1 and sum(pulls) > 0:
            ruled_out = tried
        else:
            possible = tried
    return ruled_out
