"""Formats durations, dates and counts."""

import time

_UNITS = ((7200, 3600, "h"), (600, 60, "min"), (1, 1, "s"), (1e-3, 1e-3, "ms"), (1e-6, 1e-6, "us"))


def duration(seconds: float) -> str:
    """A duration in a fitting unit, with at least three significant digits."""
    if not seconds:
        return "0 s"
    size, unit = next((unit[1:] for unit in _UNITS if seconds >= unit[0]), (1e-9, "ns"))
    value = seconds / size
    return f"{value:,.0f} {unit}" if value >= 99.5 else f"{value:.3g} {unit}"


def date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds))


def plural(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'s' * (count != 1)}"


def amount(value: float) -> str:
    return f"{value:,.0f}" if value == round(value) or value >= 1000 else f"{value:.4g}"
