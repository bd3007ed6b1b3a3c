"""Results as JUnit XML: one test for each finding, or one for a run that had none."""

from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from kvproof.harness.cases.results import Result
from kvproof.harness.cases.wording import printable
from kvproof.harness.reports.text import finding_text, summary_lines


def junit_xml(results: Sequence[tuple[str, Result]]) -> bytes:
    """Each result comes with the name of its test."""
    suite = Element("testsuite", name="kvproof")

    def add(result: Result, name: str) -> Element:
        return SubElement(
            suite, "testcase", classname=printable(f"kvproof.{result.target}"), name=printable(name)
        )

    for name, result in results:
        for finding in result.findings:
            test = add(result, f"{name}: {finding.breach.property}, {finding.breach.signature}")
            failure = SubElement(
                test,
                "failure",
                type=finding.breach.property,
                message=printable(finding.breach.message),
            )
            failure.text = finding_text(finding)
        for known in result.known:
            test = add(result, f"{name}: {known.property}, {known.signature}")
            SubElement(test, "skipped", message=printable(f"known: {known.reason}"))
        if not result.findings:
            test = add(result, name)
            test.set("time", f"{result.search_seconds:.3f}")
            if result.doubts:
                SubElement(
                    test, "error", type="inconclusive", message=printable("; ".join(result.doubts))
                )
            SubElement(test, "system-out").text = "\n".join(summary_lines(result))
    suite.set("tests", str(len(suite)))
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    suites = Element("testsuites")
    suites.append(suite)
    ElementTree.indent(suites)
    return bytes(ElementTree.tostring(suites, encoding="utf-8", xml_declaration=True))
