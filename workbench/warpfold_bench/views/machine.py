"""What `doctor` prints."""

from rich.table import Column, Table

from warpfold_bench.profiling.doctor import Finding, State
from warpfold_bench.views.sheet import Tone
from warpfold_bench.views.terminal import STYLES, text

_TONES: dict[State, Tone] = {"ok": "good", "absent": "warning", "broken": "bad"}


def finding_view(finding: Finding) -> Table:
    """Of fixed widths, so that findings line up though each is printed as soon as it is known."""
    table = Table.grid(Column(width=8), Column(width=14), Column(overflow="fold"))
    table.add_row(
        text(finding.state, STYLES[_TONES[finding.state]]), text(finding.subject, "bold"), text(finding.detail)
    )
    if finding.remedy:
        table.add_row("", "", text(f"→ {finding.remedy}", "dim"))
    return table
