"""Where the parts of a chart go, in the coordinates of its SVG."""

from dataclasses import dataclass

from proxy.report.document import Chart
from proxy.report.words import moment

LEFT, RIGHT, TOP, BOTTOM = 46, 312, 8, 108


@dataclass(frozen=True)
class Plot:
    chart: Chart
    low: float
    high: float

    @classmethod
    def of(cls, chart: Chart) -> "Plot":
        values = [0, *(value for _, value in chart.points), *(1.5 * each for each in chart.tolerated or ())]
        return cls(chart, min(values), max(values) or 1)

    def x(self, at: float) -> float:
        start, end = self.chart.period
        return round(LEFT + (RIGHT - LEFT) * min(max((at - start) / (end - start), 0), 1), 1)

    def y(self, value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (value - self.low) / (self.high - self.low), 1)

    def is_beyond(self, at: float, value: float) -> bool:
        """During a drift. At other times a point of a few answers strays by chance, and is no alarm."""
        band, drifting = self.chart.tolerated, any(start <= at <= end for start, end in self.chart.marked)
        return drifting and band is not None and not band[0] <= value <= band[1]

    @property
    def levels(self) -> list[tuple[float, str]]:
        """The labels of the vertical axis, less those that would overlap an earlier one."""
        levels: list[tuple[float, str]] = []
        for value in (self.high, self.low, *reversed(self.chart.tolerated or ()), 0):
            if all(abs(self.y(value) - y) > 11 for y, _ in levels):
                levels.append((self.y(value), self.chart.shape.format(value)))
        return levels

    def time(self, at: float) -> str:
        start, end = self.chart.period
        return moment(at, "%H:%M" if end - start < 86400 else "%b %d %H:%M")
