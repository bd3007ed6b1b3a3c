"""Results as JUnit XML: one test for each finding, or one for a run that had none."""

from collections.abc import Iterator, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from kvproof.harness.cases.results import Finding, Result
from kvproof.harness.cases.wording import printable
from kvproof.harness.reports.text import finding_text, summary_lines


def junit_xml(results: Sequence[tuple[str, Result]]) -> bytes:
    """Return the document for results, each of which comes with the name of its test."""
    suites = Element("testsuites")
    suite = SubElement(suites, "testsuite", name="kvproof")
    for name, result in results:
        suite.extend(_tests(name, result))
    suite.set("tests", str(len(suite)))
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(suites)
    return bytes(ElementTree.tostring(suites, encoding="utf-8", xml_declaration=True))


def _tests(name: str, result: Result) -> Iterator[Element]:
    for finding in result.findings:
        yield _failed_test(name, result, finding)
    for known in result.known:
        test = _test(f"{name}: {known.title()}", result)
        SubElement(test, "skipped", message=printable(f"known: {known.reason}"))
        yield test
    if not result.findings:
        yield _test_with_no_finding(name, result)


def _failed_test(name: str, result: Result, finding: Finding) -> Element:
    breach = finding.breach
    test = _test(f"{name}: {breach.property}, {breach.signature} ({breach.cause})", result)
    failure = SubElement(test, "failure", type=breach.property, message=printable(breach.message))
    failure.text = finding_text(finding)
    return test


def _test_with_no_finding(name: str, result: Result) -> Element:
    test = _test(name, result)
    test.set("time", f"{result.search_seconds:.3f}")
    if result.doubts:
        message = printable("; ".join(result.doubts))
        error = SubElement(test, "error", type="inconclusive", message=message)
        error.text = "\n\n".join(map(finding_text, result.unconfirmed))
    SubElement(test, "system-out").text = "\n".join(summary_lines(result))
    return test


def _test(name: str, result: Result) -> Element:
    return Element(
        "testcase", classname=printable(f"kvproof.{result.target}"), name=printable(name)
    )
