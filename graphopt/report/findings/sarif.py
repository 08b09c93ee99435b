"""Findings as SARIF 2.1.0, for code scanning."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from urllib.parse import quote

from graphopt.errors import Diagnostic, Rule
from graphopt.lint.catalog import RULES
from graphopt.lint.results import FileResult, Finding
from graphopt.report.escape import printable
from graphopt.report.findings import wording
from graphopt.report.findings.locations import repository_path

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
# In a SARIF message, brackets make a link and braces a placeholder.
_MESSAGE_ESCAPES = str.maketrans({"\\": "\\\\", "[": "\\[", "]": "\\]", "{": "{{", "}": "}}"})

_Object = dict[str, object]


def render_sarif(results: Sequence[FileResult]) -> str:
    """One run, which describes the rules that were broken."""
    findings = [(result, finding) for result in results for finding in result.findings]
    codes = sorted({finding.diagnostic.code for _, finding in findings})
    failures = [
        {
            "level": "error",
            "message": _message(f"Not checked: {result.error}"),
            "locations": [_location(result.path)],
        }
        for result in results
        if result.error is not None
    ]
    driver = {"name": "graphopt", "rules": [_rule(RULES[code]) for code in codes]}
    with suppress(PackageNotFoundError):  # run from a checkout
        driver["version"] = version("graphopt")
    run = {
        "tool": {"driver": driver},
        "invocations": [{"executionSuccessful": not failures, "toolExecutionNotifications": failures}],
        "results": [_result(result, finding, codes) for result, finding in findings],
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _rule(rule: Rule) -> _Object:
    return {
        "id": rule.code,
        "name": rule.name,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": rule.explanation},
        "help": {"text": rule.explanation, "markdown": rule.explanation},
        "defaultConfiguration": {"level": rule.severity},
    }


def _result(result: FileResult, finding: Finding, codes: list[str]) -> _Object:
    found = finding.diagnostic
    # Findings in a binary file all sit on line 1, so code scanning needs this to tell them apart.
    identity = ascii((found.code, result.tags, found.function, found.node, found.message))
    return {
        "ruleId": found.code,
        "ruleIndex": codes.index(found.code),
        "level": found.severity,
        "message": _message(wording.paragraph(result, finding)),
        "locations": [_location(result.path, found)],
        "occurrenceCount": found.count,
        "partialFingerprints": {"graphopt/v1": hashlib.sha256(identity.encode()).hexdigest()[:32]},
    }


def _location(path: str, found: Diagnostic | None = None) -> _Object:
    file = repository_path(path)
    uri = file.as_uri() if file.is_absolute() else quote(os.fsencode(file.as_posix()))
    region = {"startLine": (found and found.line) or 1}
    location: _Object = {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}
    if found and (names := [printable(name) for name in (found.function, found.node) if name]):
        location["logicalLocations"] = [{"name": names[-1], "fullyQualifiedName": ":".join(names)}]
    return location


def _message(text: str) -> _Object:
    return {"text": printable(text).translate(_MESSAGE_ESCAPES)}
