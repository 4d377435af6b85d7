"""Writes the comparison as a Markdown table and a chart."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runtimes import TITLES


@dataclass
class Result:
    name: str
    threads: int
    values: dict[str, float] = field(default_factory=dict)
    """For each runtime, seconds or, if `is_memory`, bytes."""
    failures: dict[str, str] = field(default_factory=dict)
    limit: tuple[float, str] | None = None
    is_memory: bool = False

    def ratio(self) -> float | None:
        """The best figure of the peers that are right, over ShapeVM's."""
        peers = [value for runtime, value in self.values.items() if runtime != "shapevm"]
        return min(peers) / self.values["shapevm"] if peers and "shapevm" in self.values else None

    def text(self, value: float) -> str:
        if self.is_memory:
            return f"{value / 1e6:,.0f} MB"
        scaled, unit = (value, "s") if value >= 1 else (value * 1e3, "ms") if value >= 1e-3 else (value * 1e6, "µs")
        return f"{scaled:.{2 if scaled < 10 else 1 if scaled < 100 else 0}f} {unit}"


def table_head(runtimes: Sequence[str]) -> str:
    titles = ["workload", "threads", *(TITLES[runtime] for runtime in runtimes), "ratio", "limit", "over limit"]
    return f"| {' | '.join(titles)} |\n|---|{'--:|' * (len(titles) - 1)}"


def table_line(result: Result, runtimes: Sequence[str]) -> str:
    cells = [f"`{result.name}`", str(result.threads)]
    for runtime in runtimes:
        value = result.values.get(runtime)
        text = result.failures.get(runtime, "") if value is None else result.text(value)
        cells.append(f"**{text}**" if value is not None and value == min(result.values.values()) else text)
    ratio = result.ratio()
    cells.append("" if ratio is None else f"{ratio:.2f}")
    if result.limit is None or "shapevm" not in result.values:
        cells += ["", ""]
    else:
        least, cause = result.limit
        cells += [f"{result.text(least)} ({cause})", f"{result.values['shapevm'] / least:.2f}"]
    return f"| {' | '.join(cells)} |"


def replace_table(page: Path, text: str) -> None:
    """Puts `text` between the page's two marker comments."""
    start, end = "<!-- comparison -->\n", "<!-- end of comparison -->\n"
    before, _, rest = page.read_text().partition(start)
    if end not in rest:
        raise SystemExit(f"{page} lacks the lines {start.strip()} and {end.strip()}")
    page.write_text(f"{before}{start}\n{text}\n\n{end}{rest.partition(end)[2]}")


def write_chart(path: Path, results: Sequence[Result]) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    timed = [result for result in results if not result.is_memory]
    names = list(dict.fromkeys(result.name for result in timed))
    figure = Figure(figsize=(8, 1.2 + 0.22 * len(names)), layout="constrained")
    axes = figure.subplots()
    for threads in sorted({result.threads for result in timed}):
        shown = [result for result in timed if result.threads == threads]
        ratios, places = [result.ratio() or float("nan") for result in shown], [names.index(r.name) for r in shown]
        axes.scatter(ratios, places, 40 / threads, label=f"{threads} thread{'s' * (threads > 1)}", zorder=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(names)), names)
    axes.set_xscale("log", base=2)
    axes.set(xlabel="ShapeVM's speed relative to the fastest peer (right is faster)", ylim=(len(names), -1))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(color="0.9")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "shapevm"}):
        figure.savefig(path, metadata={"Date": None})
