"""Weather tools that read a small table of sample data."""

import csv
from pathlib import Path

_TABLE = Path(__file__).parent / "data" / "weather.csv"


def _days(city: str) -> list[str]:
    lines = _TABLE.read_text(encoding="utf-8").splitlines()
    rows = list(csv.DictReader(line for line in lines if not line.startswith("#")))
    name = city.partition(",")[0].strip().casefold()
    found = [row for row in rows if row["city"].casefold() == name]
    if not found:
        known = ", ".join(sorted({row["city"] for row in rows}))
        raise ValueError(f"the sample data has no {city}; it has {known}")
    return [f"{row['sky']}, high {row['high_c']} C, low {row['low_c']} C" for row in found]


def get_weather(city: str) -> str:
    """Get today's weather in a city.

    Args:
        city: The city's name.
    """
    return f"Today in {city} (sample data): {_days(city)[0]}."


def get_forecast(city: str, days: int = 3) -> str:
    """Get the weather forecast for the coming days in a city.

    Args:
        city: The city's name.
        days: How many days, from 1 to 4.
    """
    coming = _days(city)[1 : max(days, 1) + 1]
    listed = " ".join(f"Day {number}: {day}." for number, day in enumerate(coming, 1))
    return f"Forecast for {city} (sample data). {listed}"
