"""The contracts that every rule and attack keeps, to run on your own. Neither needs pytest."""

from fedsweep.testing.attacks import check_attack
from fedsweep.testing.rules import check_rule

__all__ = ["check_attack", "check_rule"]
