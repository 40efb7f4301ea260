"""The statistics of `flow eval`, against SciPy and against simulated truth."""

import math
import random
from functools import cache

import pytest

from flowengine.evals.intervals import change_of, mean_of
from flowengine.evals.outcome import drop_of

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("size", [1, 2, 7, 30, 1000])
def test_booleans_get_wilsons_interval(size):
    from scipy.stats import binomtest

    for right in {0, 1, size // 3, size - 1, size}:
        wilson = binomtest(right, size).proportion_ci(method="wilson")
        found = mean_of([1.0] * right + [0.0] * (size - right))
        assert found == pytest.approx((right / size, *wilson), abs=1e-7)


@pytest.mark.parametrize("case", [(0, 10, 100), (5, 1, 20), (0, 0, 12), (30, 42, 500), (3, 3, 6)])
def test_paired_booleans_get_tangos_interval(case):
    from scipy.optimize import brentq
    from scipy.stats import norm

    gains, losses, size = case

    def beyond(change, z):
        b = -gains - losses + (2 * size - gains + losses) * change
        loss = (math.sqrt(b * b + 8 * size * losses * change * (1 - change)) - b) / (4 * size)
        error = math.sqrt(size * (2 * loss + change * (1 - change)))
        return (gains - losses - size * change) / error - z

    mean, z = (gains - losses) / size, norm.ppf(0.975)
    low = brentq(beyond, -0.9999, mean - 1e-6, args=(z,))
    high = brentq(beyond, mean + 1e-6, 0.9999, args=(-z,))
    pairs = [(0, 1)] * gains + [(1, 0)] * losses + [(1, 1)] * (size - gains - losses)
    assert change_of(pairs) == pytest.approx((mean, low, high), abs=1e-6)


def test_many_numbers_get_about_students_interval():
    from scipy.stats import ttest_1samp, ttest_rel

    draw = random.Random(1)
    before = [draw.betavariate(1, 1.5) for _ in range(3000)]
    after = [min(1, max(0, score + draw.gauss(0.02, 0.25))) for score in before]
    student = ttest_1samp(before, 0).confidence_interval()
    assert mean_of(before)[1:] == pytest.approx(student, abs=3e-4)
    paired = ttest_rel(after, before).confidence_interval()
    assert change_of(zip(before, after, strict=True))[1:] == pytest.approx(paired, abs=3e-4)


#: Each draws a score with the given mean.
SCORES = {
    "boolean": lambda draw, mean: float(draw.random() < mean),
    "repeats": lambda draw, mean: sum(draw.random() < mean for _ in range(3)) / 3,
    "number": lambda draw, mean: draw.betavariate(mean, 1 - mean),
}


@cache
def estimate(values):
    return mean_of(values)


@pytest.mark.parametrize("kind", SCORES)
def test_an_interval_covers_the_mean(kind):
    draw, trials, shares = random.Random(2), 300 if kind == "number" else 1000, []
    for size in (5, 20, 60):
        for mean in (0.02, 0.3, 0.5, 0.9, 0.98):
            samples = ([SCORES[kind](draw, mean) for _ in range(size)] for _ in range(trials))
            found = (estimate(tuple(sorted(sample))) for sample in samples)
            shares.append(sum(each.low <= mean <= each.high for each in found) / trials)
    print(kind, min(shares), sum(shares) / len(shares))
    assert min(shares) > 0.88  # Wilson's own dips to 0.90 for five rows at 0.98.
    assert 0.94 < sum(shares) / len(shares) < 0.99


@pytest.mark.parametrize("kind", ["boolean", "repeats"])
def test_an_interval_covers_the_change(kind):
    draw, shares, score = random.Random(3), [], SCORES[kind]
    for size in (10, 80):
        for before, after in ((0.5, 0.5), (0.98, 0.9), (0.05, 0.4)):
            samples = (
                [(score(draw, before), score(draw, after)) for _ in range(size)] for _ in range(400)
            )
            found = map(change_of, samples)
            shares.append(sum(each.low <= after - before <= each.high for each in found) / 400)
    print(kind, min(shares), sum(shares) / len(shares))
    assert min(shares) > 0.91
    assert 0.94 < sum(shares) / len(shares) < 0.99


@pytest.mark.parametrize(
    ("size", "drop", "least", "most"),
    [(30, 0, 0.12, 0.24), (100, 0, 0, 0.07), (300, 0, 0, 0.04), (300, 0.1, 0.97, 1)],
)
def test_an_unchanged_noisy_workflow_rarely_fails_its_baseline(size, drop, least, most):
    """A fifth of the rows are a toss-up, so a tenth change their result between runs."""
    draw, chances = random.Random(4), [0.5] * (size // 5) + [1] * (size - size // 5)

    def fails():
        pairs = [(draw.random() < p, draw.random() < p - drop) for p in chances]
        return drop_of(change_of(pairs), 0.05) is not None

    share = sum(fails() for _ in range(1500)) / 1500
    print(size, drop, share)
    assert least <= share <= most
