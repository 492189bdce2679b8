"""What params.yaml may set for MCAF."""

from dataclasses import dataclass

from sentifuse.errors import require
from sentifuse.fusion.heads.settings import AttentionSettings


@dataclass(frozen=True, kw_only=True)
class MCAFSettings(AttentionSettings):
    name = "mcaf"
    implementation = "sentifuse.fusion.heads.mcaf.model:MCAF"
    version = 2
    axis = "steps"

    feedforward: int | None = None  # by default, twice the width
    disentangle: bool = True
    route: bool = True  # otherwise the streams are added up
    renormalise: bool = False  # make each row of the routing matrix sum to 1 after gating
    flatten_maps: int = 0  # give the router its maps whole, at this many steps; 0 gives it their summaries
    denoising_steps: int = 2  # 0 switches the denoiser off
    reconstruction_weight: float = 0.1
    independence_weight: float = 0.1
    alignment_weight: float = 0.01
    class_weight: float = 0.1
    denoising_weight: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        require(min(self.denoising_steps, self.flatten_maps) >= 0, "denoising_steps and flatten_maps must be 0 or more")
        require(self.feedforward is None or self.feedforward > 0, "feedforward must be above 0")

    def check_steps(self, steps: int) -> None:
        require(not 0 < self.flatten_maps < steps, "model.flatten_maps must be at least as large as steps")

    @property
    def loss_weights(self) -> dict[str, float]:
        return {
            "reconstruction": self.reconstruction_weight,
            "independence": self.independence_weight,
            "alignment": self.alignment_weight,
            "class": self.class_weight,
            "denoising": self.denoising_weight,
        }
