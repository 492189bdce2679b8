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


@dataclass(frozen=True, kw_only=True)
class MISASettings(AttentionSettings):
    name = "misa"
    implementation = "sentifuse.fusion.heads.baselines.misa:MISA"
    axis = "unaligned"

    layers: int = 1
    attention_heads: int = 2
    dropout: float = 0.2
    similarity_weight: float = 0.3
    difference_weight: float = 0.1
    reconstruction_weight: float = 1.0


@dataclass(frozen=True, kw_only=True)
class SelfMMSettings(NetworkSettings):
    name = "self_mm"
    implementation = "sentifuse.fusion.heads.baselines.self_mm:SelfMM"
    axis = "unaligned"

    dropout: float = 0.1


@dataclass(frozen=True, kw_only=True)
class MMIMSettings(NetworkSettings):
    name = "mmim"
    implementation = "sentifuse.fusion.heads.baselines.mmim:MMIM"
    axis = "unaligned"

    dropout: float = 0.1
    contrast_weight: float = 0.1
    information_weight: float = 0.1


@dataclass(frozen=True, kw_only=True)
class ALMTSettings(AttentionSettings):
    name = "almt"
    implementation = "sentifuse.fusion.heads.baselines.almt:ALMT"
    axis = "unaligned"

    attention_heads: int = 8
    dropout: float = 0.0
