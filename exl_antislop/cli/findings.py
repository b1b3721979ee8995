"""The lines that `doctor` prints."""

from collections.abc import Iterable
from typing import NamedTuple


class Finding(NamedTuple):
    """What was checked, what was found, and the next step if there is one."""

    subject: str
    state: str
    step: str = ""


def print_findings(findings: Iterable[Finding]) -> None:
    """Print each as it comes, since some take seconds."""
    for finding in findings:
        print(f"{finding.subject:<13}{finding.state}")
        if finding.step:
            print(f"{'':<13}-> {finding.step}")
