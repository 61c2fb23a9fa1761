"""A report of training or evaluation: a short verdict for the terminal, and one self-contained HTML page."""

import base64
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jinja2

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass
class _Part:
    heading: str = ""
    paragraph: str = ""
    rows: Sequence[Sequence[str]] = ()
    """The first holds the headings."""
    png_base64: str = ""
    caption: str = ""


@dataclass
class Report:
    """All text is plain: the page escapes it, and plots never read it as a formula."""

    title: str
    verdict: list[str] = field(default_factory=list)
    """A few sentences that say how good the model is."""
    _parts: list[_Part] = field(default_factory=list)

    @classmethod
    def combined(cls, title: str, reports: Sequence["Report"]) -> "Report":
        verdict = [sentence for report in reports for sentence in report.verdict]
        return cls(title, verdict, [part for report in reports for part in (_Part(report.title), *report._parts)])

    def heading(self, text: str) -> None:
        self._parts.append(_Part(heading=text))

    def paragraph(self, text: str) -> None:
        self._parts.append(_Part(paragraph=text))

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        self._parts.append(_Part(rows=[headings, *([str(cell) for cell in row] for row in rows)]))

    @contextmanager
    def plot(self, caption: str, size_inches: tuple[float, float] = (9, 3.6)) -> Iterator["Figure"]:
        """Give a figure to draw on, and add it to the page."""
        import matplotlib  # Slow to import, and `evaluate` may draw nothing.
        from matplotlib.figure import Figure

        style: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}
        image = io.BytesIO()
        with matplotlib.rc_context(style):
            figure = Figure(size_inches, layout="constrained")
            yield figure
            figure.savefig(image, format="png", dpi=130)
        self._parts.append(_Part(png_base64=base64.b64encode(image.getvalue()).decode(), caption=caption))

    def summary(self) -> str:
        return "\n".join([self.title, *(f"  {sentence}" for sentence in self.verdict)])

    def text(self) -> str:
        """The verdict and the tables, for a terminal."""
        return "\n\n".join([self.summary(), *(_aligned(part.rows) for part in self._parts if part.rows)])

    def html(self) -> str:
        environment = jinja2.Environment(loader=jinja2.PackageLoader("training", "."), autoescape=True)
        return environment.get_template("report.html").render(report=self, parts=self._parts)


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
