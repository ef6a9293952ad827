"""A measured figure, and its verdict."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Figure:
    row: str
    label: str
    value: float
    unit: str
    at_most: float | None = None
    """The target bounds the ratio if there is a baseline, and otherwise the value."""
    at_least: float | None = None
    """The target of a figure that should be high. With neither target, a figure is only shown."""
    baseline: float | None = None
    baseline_name: str = ""
    noise: float = 0
    """How far `value` may lie above the true value. Only a target of equality needs this."""
    samples: int = 1
    details: dict[str, float | str] = field(default_factory=dict)

    @property
    def ratio(self) -> float | None:
        return self.value / self.baseline if self.baseline else None

    @property
    def met(self) -> bool:
        scale = 1 if self.baseline is None else self.baseline
        too_high = self.at_most is not None and self.value - self.noise > self.at_most * scale
        too_low = self.at_least is not None and self.value < self.at_least * scale
        return not (too_high or too_low)

    @property
    def target(self) -> str:
        if self.at_most is None:
            return "" if self.at_least is None else f"≥ {self.at_least:g} ×"
        if self.baseline is None:
            return f"≤ {amount(self.at_most, self.unit)}"
        return f"≤ {self.at_most:g} ×" + (" + noise" if self.noise else "")


def amount(value: float | str, unit: str = "") -> str:
    if not isinstance(value, str):
        value = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value} {unit}".rstrip()
