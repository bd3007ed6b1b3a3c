"""A result as the JSON value that `--json` prints."""

from dataclasses import asdict
from typing import Any

from kvproof.harness.cases.code_coverage import FileCoverage
from kvproof.harness.cases.results import Finding, Result
from kvproof.harness.reports.narration import describe_steps, told_steps
from kvproof.harness.reports.text import replay_command


def _finding_value(finding: Finding) -> dict[str, Any]:
    return {
        "property": finding.breach.property,
        "signature": finding.breach.signature,
        "cause": finding.breach.cause,
        "message": finding.breach.message,
        "case": str(finding.path) if finding.path else None,
        "length": len(finding.case.ops),
        "found_after_seconds": round(finding.found_after_seconds, 4),
        "steps": describe_steps(finding.case, finding.notes, finding.breach),
        "details": [step.details for step in told_steps(finding)],
        "stack": list(finding.breach.stack),
        "replay": replay_command(finding) if finding.path else None,
    }


def _files_value(files: list[FileCoverage]) -> dict[str, Any]:
    return {
        file.path: {"statements": file.statements, "reached": file.reached, "missing": file.missing}
        for file in files
    }


def result_value(result: Result) -> dict[str, Any]:
    """Return plain data for `json.dumps`. Its keys are public: add to them, and rename none."""
    value: dict[str, Any] = {
        "verdict": result.verdict,
        "target": result.target,
        "seed": result.seed,
        "ops": result.ops,
        "cases": result.cases,
        "search_seconds": round(result.search_seconds, 3),
        "reached": dict(sorted(result.reached.items())),
        "reached_by_contract": {
            contract: dict(sorted(counts.items()))
            for contract, counts in sorted(result.reached_by_contract.items())
        },
        "skipped": result.skipped,
        "findings": [_finding_value(finding) for finding in result.findings],
        "unconfirmed": [_finding_value(finding) for finding in result.unconfirmed],
        "notices": result.notices,
        "known": [{**asdict(known), "count": count} for known, count in result.known.items()],
        "bounds": [asdict(bounds) for bounds in result.bounds],
        "inconclusive": [] if result.findings else result.doubts,
    }
    if result.coverage is not None:
        value["coverage"] = _files_value(result.coverage)
    if result.changed is not None:
        value["changed"] = _files_value(result.changed)
    return value
