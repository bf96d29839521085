"""The results of the benchmark as lines of text, as the tables of docs/performance.md and as the README's chart."""

import html
import os
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

BEGIN, END = "<!-- figures -->", "<!-- end of figures -->"
PEER, OLD_PEER = 22, 14


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}" if value >= 2 else f"{value:.2f}"


def duration(nanoseconds: float) -> str:
    scale, unit = (1e6, "ms") if nanoseconds >= 1e6 else (1e3, "µs") if nanoseconds >= 1e3 else (1, "ns")
    return f"{rounded(nanoseconds / scale)} {unit}"


@dataclass(frozen=True)
class Comparison:
    name: str
    title: str
    release: int
    llvm: float
    ours: float
    ratio: float
    goal: float | None

    def __str__(self) -> str:
        times = f"LLVM {self.release} {duration(self.llvm):>8}   ours {duration(self.ours):>8}"
        return f"{self.name:10} {times}   {self.ratio:7.2f} times   goal {self.goal or 'none'}"

    def cells(self) -> list[str]:
        return [duration(self.llvm), duration(self.ours), f"**{rounded(self.ratio)}**", str(self.goal or "none")]


@dataclass(frozen=True)
class Growth:
    title: str
    count: int
    llvm: float | None
    ours: float
    in_bytes: bool

    def figure(self, value: float | None) -> str:
        return "not run" if value is None else f"{value:.0f} bytes" if self.in_bytes else duration(value)

    def cells(self) -> list[str]:
        return [self.title, f"{self.count:,}", self.figure(self.llvm), self.figure(self.ours)]

    def __str__(self) -> str:
        title, count, llvm, ours = self.cells()
        return f"{title:38} among {count:>9}   LLVM {PEER} {llvm:>9}   ours {ours:>9}"


def table(labels: Sequence[str], figures: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rule = ["---"] * len(labels) + ["--:"] * len(figures)
    return "\n".join(f"| {' | '.join(row)} |" for row in ([*labels, *figures], rule, *rows))


def machine() -> str:
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{len(os.sched_getaffinity(0))} logical CPUs of {model[1] if model else platform.machine()}"


def figures(comparisons: Sequence[Comparison], growth: Sequence[Growth], rounds: int) -> str:
    parts = [f"Measured on {machine()}, in {rounds} rounds."]
    for release in (PEER, OLD_PEER):
        rows = [[f"`{each.name}`", each.title, *each.cells()] for each in comparisons if each.release == release]
        columns = [f"LLVM {release}", "Ours", "Times faster", "Goal"]
        parts += [f"### Against LLVM {release}", table(["Workload", "One operation"], columns, rows)]
    rows = [point.cells() for point in growth]
    parts += ["### Growth and memory", table(["Cost"], ["Among", f"LLVM {PEER}", "Ours"], rows)]
    return "\n\n".join(parts)


def chart(comparisons: Sequence[Comparison]) -> str:
    """For each workload, our time as a share of LLVM's. The colours suit a light page and a dark one."""
    shown = [each for each in comparisons if each.release == PEER]
    ink, ours = "#76808b", "#2f81f7"
    left, top, full, pitch, thickness = 355, 60, 300, 26, 16
    longest = max(1, *(1 / each.ratio for each in shown))
    ratios = round(left + full * longest + 60)
    width, height = ratios + 10, top + pitch * len(shown)

    def text(x: float, y: float, words: str, style: str = "") -> str:
        return f'<text x="{x}" y="{y}" {style}>{html.escape(words)}</text>'

    def bar(x: float, y: float, length: float, style: str) -> str:
        return f'<rect x="{x}" y="{y}" width="{length:.1f}" height="{thickness}" {style}/>'

    llvm_style, our_style = f'fill="{ink}" fill-opacity="0.3"', f'fill="{ours}"'
    heading = f"Time on the CPU device, beside LLVM {PEER}'s runtime (shorter is better)"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"',
        f'  role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{ink}">',
        f"<title>{html.escape(heading)}</title>",
        text(10, 20, heading, 'font-size="15" font-weight="bold"'),
        bar(left, 32, thickness, our_style),
        text(left + 22, 45, "omptarget-rs"),
        bar(left + 120, 32, thickness, llvm_style),
        text(left + 142, 45, f"LLVM {PEER}"),
        text(ratios, 45, "times faster", 'text-anchor="end"'),
    ]
    for row, each in enumerate(shown):
        y = top + row * pitch
        parts += [
            text(left - 10, y + 13, each.title, 'text-anchor="end"'),
            bar(left, y, full, llvm_style),
            bar(left, y, full / each.ratio, our_style),
            text(ratios, y + 13, rounded(each.ratio), f'text-anchor="end" font-weight="bold" {our_style}'),
        ]
    return "\n".join([*parts, "</svg>", ""])


def write(docs: Path, comparisons: Sequence[Comparison], growth: Sequence[Growth], rounds: int) -> None:
    page = docs / "performance.md"
    before, _, rest = page.read_text().partition(BEGIN)
    _, marked, after = rest.partition(END)
    if not marked:
        raise SystemExit(f"{page} lacks the lines {BEGIN} and {END}")
    page.write_text(f"{before}{BEGIN}\n\n{figures(comparisons, growth, rounds)}\n\n{END}{after}")
    (docs / "speed.svg").write_text(chart(comparisons))
