"""A scenario's verdict, for people and for CI servers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from edge.bench.checks import Check

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


@dataclass(frozen=True)
class Result:
    scenario: str
    checks: list[Check]
    elapsed_s: float
    daemon_log: str

    @property
    def failures(self) -> int:
        return sum(not check.passed for check in self.checks)

    def text(self) -> str:
        lines = (f"  {'ok  ' if check.passed else 'FAIL'}  {check.claim}: {check.finding}" for check in self.checks)
        return "\n".join([f"{'FAIL' if self.failures else 'PASS'}  {self.scenario} ({self.elapsed_s:.1f} s)", *lines])


def remove_earlier_report(path: Path) -> None:
    """Remove the last report, or CI would publish its passes after a run that ends in an error. Raises OSError."""
    if path.is_file() and path.read_bytes().startswith(b"<testsuites"):
        path.resolve().unlink()


def junit_xml(results: Sequence[Result]) -> bytes:
    """Write a test suite for each scenario, and a test case for each of its checks."""

    def totals(some: Sequence[Result]) -> dict[str, str]:
        return {
            "tests": str(sum(len(result.checks) for result in some)),
            "failures": str(sum(result.failures for result in some)),
            "errors": "0",
            "time": f"{sum(result.elapsed_s for result in some):.3f}",
        }

    root = ElementTree.Element("testsuites", totals(results), name="roadwatch bench")
    for result in results:
        suite = ElementTree.SubElement(root, "testsuite", totals([result]), name=result.scenario)
        for check in result.checks:
            case = ElementTree.SubElement(suite, "testcase", classname=result.scenario, name=check.claim)
            if not check.passed:
                ElementTree.SubElement(case, "failure", message=check.finding).text = check.finding
        ElementTree.SubElement(suite, "system-err").text = result.daemon_log
    ElementTree.indent(root)
    return _NOT_XML.sub("\ufffd", ElementTree.tostring(root, "unicode")).encode() + b"\n"
