"""A report of training or evaluation: what to do and why for the terminal, and one self-contained HTML page."""

import base64
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import jinja2

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PLOT_WIDTH_INCHES = 4.8
"""The widest plot whose labels can be read on a phone. A wider one scrolls sideways there."""
Stance = Literal["yes", "caution", "no"]
_CODE = re.compile(r"`([\w -]+)`")


@dataclass(frozen=True)
class Decision:
    stance: Stance
    headline: str
    why: str


@dataclass
class _PageItem:
    heading: str = ""
    paragraph: str = ""
    rows: Sequence[Sequence[str]] = ()
    """The first row holds the table's headings."""
    png_base64: str = ""
    caption: str = ""
    width_inches: float = 0


@dataclass
class ModelReport:
    """All text is plain: the page escapes it, and plots never read it as a formula."""

    title: str
    key_figures: list[str] = field(default_factory=list)
    """Each key figure is one sentence. They are shown after the decisions."""
    decisions: list[Decision] = field(default_factory=list)
    terms: dict[str, str] = field(default_factory=dict)
    """The words that the report uses are explained in a list at its end."""
    _parts: list[_PageItem] = field(default_factory=list)

    @classmethod
    def combined(cls, title: str, reports: Sequence["ModelReport"]) -> "ModelReport":
        whole = cls(title)
        for report in reports:
            whole.key_figures += report.key_figures
            whole.decisions += report.decisions
            whole._parts += [_PageItem(report.title), *report._parts] if len(reports) > 1 else report._parts
            whole.terms |= report.terms
        return whole

    def decide(self, stance: Stance, headline: str, why: str) -> None:
        """Say whether to deploy, in words that need none of the rest. The report opens with it."""
        self.decisions.append(Decision(stance, headline, why))

    def heading(self, text: str) -> None:
        self._parts.append(_PageItem(heading=text))

    def paragraph(self, text: str) -> None:
        self._parts.append(_PageItem(paragraph=text))

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        self._parts.append(_PageItem(rows=[headings, *([str(cell) for cell in row] for row in rows)]))

    @contextmanager
    def plot(self, caption: str, size_inches: tuple[float, float] = (PLOT_WIDTH_INCHES, 3.2)) -> Iterator["Axes"]:
        """Give axes to draw on, and add their figure to the page."""
        import matplotlib  # matplotlib is slow to import, and `evaluate` may draw nothing.
        from matplotlib.figure import Figure

        style: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 10}
        image = io.BytesIO()
        with matplotlib.rc_context(style):
            figure = Figure(size_inches, layout="constrained")
            yield figure.subplots()
            figure.savefig(image, format="png", dpi=160)
        png_base64 = base64.b64encode(image.getvalue()).decode()
        self._parts.append(_PageItem(png_base64=png_base64, caption=caption, width_inches=size_inches[0]))

    def summary(self) -> str:
        decided = [f"{decision.headline} {decision.why}" for decision in self.decisions]
        return "\n  ".join([self.title, *decided, *self.key_figures])

    def text(self) -> str:
        """The summary and the tables, for a terminal."""
        return "\n\n".join([self.summary(), *(_aligned(part.rows) for part in self._parts if part.rows)])

    def html(self) -> str:
        environment = jinja2.Environment(loader=jinja2.PackageLoader("training", "."), autoescape=True)
        page = environment.get_template("report.html")
        return page.render(report=self, parts=self._parts, terms=self.terms, split_at_code=_CODE.split)


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
