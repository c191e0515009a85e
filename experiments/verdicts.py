"""A claim's row, and the rules that turn results into its verdict."""

from collections.abc import Mapping
from typing import NamedTuple

import result_files
from kept_runs import SEEDS
from result_files import Figure
from scipy import stats

RULES = """
A claim that one method beats others **holds** if a one-sided Welch's t-test over the 3 seeds gives
p < 0.05 against each of them. Otherwise it **does not hold at this scale**, which includes a lead
too small to tell from chance. Other kinds of claim state their rule.
"""


class Finding(NamedTuple):
    ours: str
    holds: bool
    page: str  # The result file.


class Claim(NamedTuple):
    claim: str
    paper: str
    ours: str
    setting: str
    command: str
    verdict: str


def measured(claim: str, paper: str, setting: str, finding: Finding) -> Claim:
    link = f"[{setting}](../experiments/results/{finding.page}.md)"
    verdict = "**holds**" if finding.holds else "does not hold at this scale"
    return Claim(claim, paper, finding.ours, link, result_files.command(finding.page), verdict)


def not_run(claim: str, paper: str, sweep: str, needs: str) -> Claim:
    command = f"`hyperspace sweep experiments/sweeps/{sweep}.toml --workdir runs/{sweep}`"
    return Claim(claim, paper, "", "The paper's", command, f"not run: needs {needs}")


def beats(page: str, own: Figure, rivals: Mapping[str, Figure], *, lower: bool = False) -> Finding:
    side = "less" if lower else "greater"
    chances = [
        stats.ttest_ind_from_stats(
            *(own.value, own.deviation, len(SEEDS)),
            *(rival.value, rival.deviation, len(SEEDS)),
            equal_var=False,
            alternative=side,
        ).pvalue
        for rival in rivals.values()
    ]
    return Finding(against(own, rivals), all(chance < 0.05 for chance in chances), page)


def against(own: Figure, rivals: Mapping[str, Figure]) -> str:
    return f"{own} against {', '.join(f'{figure} ({name})' for name, figure in rivals.items())}"


def first_row_beats(
    page: str, heading: str, column: str, *rows: str | tuple[str, ...], lower: bool = False
) -> Finding:
    """In one column of a table. A baseline is named by the last of its leading cells."""
    own, *others = (result_files.figure(page, heading, row, column) for row in rows)
    names = [row if isinstance(row, str) else row[-1] for row in rows[1:]]
    return beats(page, own, dict(zip(names, others, strict=True)), lower=lower)
