"""What params.yaml may set for GCMN."""

from dataclasses import dataclass
from typing import Literal

from sentifuse.errors import require
from sentifuse.fusion.heads.settings import NetworkSettings


@dataclass(frozen=True, kw_only=True)
class GCMNSettings(NetworkSettings):
    name = "gcmn"
    implementation = "sentifuse.fusion.heads.gcmn.model:GCMN"
    version = 2

    layers: int = 2
    state_size: int = 16
    kernel_size: int = 4
    expansion: int = 2
    branch_weight: float = 0.5  # of each stream's own loss, beside the fused one's 1
    gate: Literal["learned", "fixed", "none"] = "learned"  # `none` keeps the cross-modal path alone
    ordered: bool = True  # context and main as a sequence; otherwise concatenated into one step
    block: Literal["bssm", "mamba", "transformer"] = "bssm"

    def __post_init__(self) -> None:
        super().__post_init__()
        sizes = (self.layers, self.state_size, self.kernel_size, self.expansion)
        require(min(sizes) > 0, "layers, state_size, kernel_size and expansion must be above 0")
