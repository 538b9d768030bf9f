"""The options of one trial, and of the launch that runs them."""

from math import ceil
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from fedsweep.attacks.attack import Attack, NoAttack
from fedsweep.data.dataset import Dataset, Facts
from fedsweep.data.digits import Digits
from fedsweep.data.partition import Iid, Partition
from fedsweep.methods.method import Method
from fedsweep.models.mlp import Mlp
from fedsweep.models.model import Model
from fedsweep.options import Count, NonNegative, OptionError, Options, Positive, PositiveCount, Share, Whole
from fedsweep.rules.fedavg import FedAvg
from fedsweep.sweep import limits
from fedsweep.training.options import Local


class Spec(Options):
    """Every key that can stand in `base` or be an axis.

    `dropout` is the chance that a client of a round's cohort never answers. With `proxy_skew`, the proxy set's classes
    are in Dir(proxy_skew) proportions.
    """

    dataset: Dataset = Digits()
    model: Model = Mlp()
    heterogeneity: Partition = Iid()
    attack: Attack = NoAttack()
    method: Method = FedAvg()
    cost_weight: NonNegative | None = Field(None, alias="lambda")
    seed: Annotated[Whole, Field(ge=0, lt=2**63)] = 0
    rounds: Annotated[Whole, Field(gt=0, le=limits.ROUNDS)] = 50
    eval_every: PositiveCount = 1
    clients: Annotated[Whole, Field(gt=0, le=limits.CLIENTS)] = 20
    clients_per_round: PositiveCount = Field(default_factory=lambda given: given["clients"])
    malicious: Count = Field(default_factory=lambda given: given["clients"] // 5)
    attackers_per_round: Count | None = None
    dropout: Annotated[Share, Field(lt=1)] = 0.0
    train_size: PositiveCount | None = None
    proxy_size: Count | None = None
    proxy_skew: Positive | None = None
    local: Local = Local()

    @property
    def f(self) -> int:
        """The attackers expected in a round."""
        if self.attackers_per_round is not None:
            return self.attackers_per_round
        return ceil(self.malicious * self.clients_per_round / self.clients)

    def scores(self, round: int) -> bool:
        return round % self.eval_every == 0 or round == self.rounds

    def check_data(self, facts: Facts) -> None:
        self.heterogeneity.check(self.clients, facts.classes)
        self.attack.check(facts.shape, facts.classes)

    def check_clients(self) -> None:
        clients, cohort, malicious = self.clients, self.clients_per_round, self.malicious
        for key, value in ("clients_per_round", cohort), ("malicious", malicious):
            if value > clients:
                raise OptionError(f"{key} is {value} but there are only {clients} clients; lower it", key, "clients")
        least, most = max(0, cohort - (clients - malicious)), min(cohort, malicious)
        if self.attackers_per_round is not None and not least <= self.attackers_per_round <= most:
            raise OptionError(
                f"attackers_per_round is {self.attackers_per_round}, but with {malicious} of {clients} clients "
                f"malicious a round of {cohort} holds {least} to {most}; choose one of those",
                "attackers_per_round",
            )
        if self.f == 0 and not isinstance(self.attack, NoAttack):
            key = "attackers_per_round" if malicious else "malicious"
            raise OptionError(
                f"the attack {self.attack.name} has no attackers, because {key} is 0; raise it or use `attack: none`",
                key,
                "attack",
            )


def _auto(value: Any) -> Any:
    return None if str(value).lower() == "auto" else value


Auto = BeforeValidator(_auto)


class Resources(Options):
    """How trials are run. None, written `auto`, lets fedsweep choose. Nothing here changes a number on a CPU."""

    client_actors: Annotated[PositiveCount | None, Auto] = None
    gpu_fraction: Annotated[Share | None, Auto] = None
    autoscaling: Annotated[bool | None, Auto] = None
    checkpoint_seconds: NonNegative = 30.0
