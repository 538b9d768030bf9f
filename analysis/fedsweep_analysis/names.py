"""The metrics, figures and formats that users can name. The command line's help reads this, so it stays light."""

from typing import Literal, NamedTuple


class Metric(NamedTuple):
    title: str  # may hold {last}, {target} and {baseline}
    better: Literal["higher", "lower", None]
    style: str = ".2f"
    needs: str | None = None  # the option that it can't do without
    is_accuracy: bool = False  # on any other metric a trial can look good by diverging, since it then stops training
    part: str = "{}"  # the heading of one of its numbers, if it has several


METRICS = {
    "final_accuracy": Metric("Final accuracy (%)", "higher", is_accuracy=True),
    "last_mean": Metric("Mean accuracy, last {last} rounds (%)", "higher", is_accuracy=True),
    "last_std": Metric("SD of accuracy, last {last} rounds", "lower"),
    "rounds_to_target": Metric("Rounds to {target:g}%", "lower", ".1f", "target"),
    "uploads_to_target": Metric("Uploads to {target:g}%", "lower", ",.1f", "target"),
    "uploads": Metric("Uploads", "lower", ",.1f"),
    "uploads_saved": Metric("Uploads saved against {baseline} (%)", "higher", ".1f", "baseline"),
    "bytes_sent": Metric("Bytes sent", "lower", ",.0f"),
    "samples_trained": Metric("Samples trained", "lower", ",.0f"),
    "stability": Metric("Variance of update norms", "lower", ".3g"),
    "rule_share": Metric("Share of rounds (%)", None, ".1f", part="rule = {}"),
    "epoch_share": Metric("Share of clients' turns (%)", None, ".1f", part="epochs = {}"),
    "attack_success": Metric("Attack success rate (%)", "lower"),
    "class_accuracy": Metric("Accuracy by class (%)", "higher", ".1f", is_accuracy=True),
}

# The columns of `rounds` that can be drawn as curves.
CURVES = {
    "test_accuracy": "Test accuracy (%)",
    "test_loss": "Test loss",
    "attack_success": "Attack success rate (%)",
    "proxy_accuracy": "Proxy accuracy (%)",
    "reward": "Reward",
    "uploads": "Uploads",
    "attacker_weight": "Attackers' share of the weight",
    "norm_variance": "Variance of update norms",
    "mean_cosine": "Mean cosine similarity",
    "mean_update_norm": "Norm of the mean update",
}

# Each kind of figure, with the options that it reads besides the selection, `panels`, `width` and `caption`.
_SCORING = ("metric", "last", "target", "baseline")
KINDS = {
    "curves": ("by", "metric", "spread", "confidence"),
    "bars": ("by", "spread", "confidence", *_SCORING),
    "heatmap": ("rows", "cols", *_SCORING),
    "rule_shares": ("by",),
    "rule_timeline": (),
    "decisions": (),
    "labels": (),
}

TESTS = {"paired": "paired t-test", "welch": "Welch's t-test", "wilcoxon": "Wilcoxon signed-rank test"}
SPREADS = ("std", "ci")
FORMATS = {"text": ".txt", "markdown": ".md", "latex": ".tex", "csv": ".csv"}
FIGURE_SUFFIXES = (".pdf", ".svg", ".png")
