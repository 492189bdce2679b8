"""What params.yaml may set for each baseline."""

from dataclasses import dataclass

from sentifuse.errors import require
from sentifuse.fusion.heads.settings import AttentionSettings, HeadSettings, NetworkSettings


@dataclass(frozen=True, kw_only=True)
class RidgeSettings(HeadSettings):
    name = "ridge"
    implementation = "sentifuse.fusion.heads.baselines.ridge:Ridge"
    closed_form = True


@dataclass(frozen=True, kw_only=True)
class DecisionSettings(HeadSettings):
    name = "decision"
    implementation = "sentifuse.fusion.heads.baselines.decision:DecisionFusion"
    closed_form = True


@dataclass(frozen=True, kw_only=True)
class LateSettings(NetworkSettings):
    name = "late"
    implementation = "sentifuse.fusion.heads.baselines.late:LateFusion"


@dataclass(frozen=True, kw_only=True)
class TFNSettings(NetworkSettings):
    name = "tfn"
    implementation = "sentifuse.fusion.heads.baselines.tfn:TFN"


@dataclass(frozen=True, kw_only=True)
class LMFSettings(NetworkSettings):
    name = "lmf"
    implementation = "sentifuse.fusion.heads.baselines.lmf:LMF"

    rank: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.rank > 0, "rank must be above 0")


@dataclass(frozen=True, kw_only=True)
class MulTSettings(AttentionSettings):
    name = "mult"
    implementation = "sentifuse.fusion.heads.baselines.mult:MulT"
    axis = "steps"


@dataclass(frozen=True, kw_only=True)
class MMMLSettings(AttentionSettings):
    name = "mmml"
    implementation = "sentifuse.fusion.heads.baselines.mmml:MMML"

    branch_weight: float = 0.5
