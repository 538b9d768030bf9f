"""What a report holds when the results declare nothing, or when another file is to declare it."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from fedsweep.errors import InputError
from fedsweep_analysis.results import NothingToShow, Results


def read_section(sweep: Path) -> Any:
    try:
        content = YAML(typ="safe").load(sweep)
    except (OSError, YAMLError) as error:
        raise InputError(f"{sweep}: cannot read it: {error}") from None
    if not isinstance(content, dict) or not content.get("report"):
        raise InputError(f"{sweep}: it has no `report:` section")
    return content["report"]


def _rounds(results: Results, column: str) -> Any:
    try:
        return results.read(column).dropna().groupby("trial")[column]
    except NothingToShow:
        return None


def default_section(results: Results) -> dict[str, Any]:
    """Only the entries that say something about these results."""
    varying, methods = results.varying(), results.values("method")
    cols = [axis for axis in ("attack", "heterogeneity") if axis in varying][:1]
    uploads, rules, success = (_rounds(results, column) for column in ("uploads", "rule", "attack_success"))
    uploads_differ = uploads is not None and uploads.mean().nunique() > 1
    rules_change = rules is not None and bool((rules.nunique() > 1).any())
    candidates = {
        "accuracy": (True, {"table": {"cols": cols}}),
        "worst-case": ("attack" in varying, {"table": {"worst": "attack"}}),
        "attack-success": (
            success is not None and success.ngroups,
            {"table": {"cols": cols, "metric": "attack_success"}},
        ),
        "tests": (len(methods) > 1 and len(results.values("seed")) > 1, {"compare": {"against": methods[0]}}),
        "curves": (True, {"plot": {"kind": "curves"}}),
        "heatmap": ("attack" in varying and len(methods) > 1, {"plot": {"kind": "heatmap"}}),
        "communication": (uploads_differ, {"plot": {"kind": "bars"}}),
        "rule-shares": (rules_change, {"plot": {"kind": "rule_shares"}}),
        "rule-timeline": (rules_change, {"plot": {"kind": "rule_timeline"}}),
        "labels": (results.has_clients, {"plot": {"kind": "labels"}}),
    }
    return {name: entry for name, (useful, entry) in candidates.items() if useful}
