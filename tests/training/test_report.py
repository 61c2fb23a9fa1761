from tests.export.survey.browser import chromium, visit
from tests.training.pages import assert_reads_on_a_phone
from training.report import ModelReport

HOSTILE = "<script>document.title = 'ran'</script> $x^$ `<b>`"


def crowded_report():
    report = ModelReport(HOSTILE + "W" * 80, [f"`level` {HOSTILE}"])
    report.decide("no", "Do not deploy it.", HOSTILE)
    report.table([f"Column {number}" for number in range(12)], [[HOSTILE] * 12])
    report.table(["Item", "Value"], [["Counters", "w" * 200]])
    with report.plot(HOSTILE) as axes:
        axes.set_xlabel(HOSTILE)
    report.terms[HOSTILE] = HOSTILE
    return report


def test_a_crowded_report_fits_a_phone_and_its_text_stays_text(tmp_path):
    page = tmp_path / "report.html"
    page.write_text(crowded_report().html())
    with chromium() as browser:
        assert visit(browser, page) == ([], [])
        assert assert_reads_on_a_phone(browser, page) == [f"Do not deploy it.\n\n{HOSTILE}"]
        assert [code.text for code in browser.find_elements("css selector", "code, script, b")] == ["level"]


def test_the_terminal_and_a_combined_report_lead_with_the_decisions():
    first, second = ModelReport("First", ["A figure."]), ModelReport("Second")
    second.decide("yes", "Deploy it.", "It is cheaper.")
    second.terms["Row"] = "One visit."
    both = ModelReport.combined("Both", [first, second])
    assert both.summary().splitlines() == ["Both", "  Deploy it. It is cheaper.", "  A figure."]
    assert "One visit." in both.html()
