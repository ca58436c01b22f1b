"""Reads workflow/rules, and draws the rules' graph in docs/architecture.md."""

import ast
import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/architecture.md"


class Rule(NamedTuple):
    stage: str
    text: str
    needs: set[str]  # the rules that make its inputs


def read_rules() -> dict[str, Rule]:
    groups: dict[str, list[str]] = {}

    def names(arguments: str) -> list[str]:
        words = re.findall(r'\*\w+|"\w+"', arguments)
        return [k for word in words for k in groups.get(word[1:]) or [ast.literal_eval(word)]]

    common = (ROOT / "workflow/rules/common.smk").read_text()
    for group, members in re.findall(r"^([A-Z_]+) = (\(.*\))$", common, re.M):
        groups[group] = names(members)
    rules = {}
    for stage in re.findall(r"rules/(\w+)\.smk", (ROOT / "workflow/Snakefile").read_text()):
        source = (ROOT / f"workflow/rules/{stage}.smk").read_text()
        for name, text in re.findall(r"^rule (\w+):\n((?: .*\n)+)", source, re.M):
            needs = names(" ".join(re.findall(r"job\.needs\((.*?)\)", text, re.S)))
            rules[name] = Rule(stage, text, set(needs))
    return rules


def picture(rules: dict[str, Rule]) -> str:
    """Draw each edge that follows from no others. One to an earlier rule is the next round's."""
    order, above, lines = list(rules), {}, ["flowchart TD"]
    for stage in dict.fromkeys(rule.stage for rule in rules.values()):
        members = " & ".join(name for name, rule in rules.items() if rule.stage == stage)
        lines += [f'  subgraph {stage}_rules["{stage}.smk"]', f"    {members}", "  end"]

    def ancestors(name: str) -> set[str]:
        if name not in above:
            above[name] = {k for each in forward(name) for k in (each, *ancestors(each))}
        return above[name]

    def forward(name: str) -> set[str]:
        is_early = order.index(name) <= order.index("retrain")
        return rules[name].needs - ({"retrain"} if is_early else set())

    for name in rules:
        direct = forward(name).difference(*map(ancestors, forward(name)))
        if direct:
            lines.append(f"  {' & '.join(sorted(direct, key=order.index))} --> {name}")
    return "\n".join([*lines, "  retrain -. next round .-> predict"])


def page_with_picture() -> str:
    drawn = f"```mermaid\n{picture(read_rules())}\n```"
    return re.sub(r"```mermaid\n.*?```", lambda _: drawn, PAGE.read_text("utf-8"), flags=re.S)


if __name__ == "__main__":
    PAGE.write_text(page_with_picture(), "utf-8")
