"""MCAF: causal disentanglement and adaptive fusion. Equation numbers are the paper's.

    B batch    T steps within the utterance, the same for all streams    S streams    d width

The first stream guides the others. That is text, where the run has it.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sentifuse.fusion.batch import Batch, Output
from sentifuse.fusion.heads.attention import TimeConvolution, Transformer, positions
from sentifuse.fusion.heads.mcaf.denoiser import Denoiser
from sentifuse.fusion.heads.mcaf.disentangler import Disentangler
from sentifuse.fusion.heads.mcaf.router import Router
from sentifuse.fusion.heads.mcaf.settings import MCAFSettings
from sentifuse.numerics.masking import masked_mean

DEFAULT_WIDTHS = {1: 176, 2: 112, 3: 96}  # by stream count, for about 0.8M parameters
FIRST_TEMPERATURE, LAST_TEMPERATURE, COOLING = 2.0, 0.5, 0.7  # of eq. 18; each epoch keeps 0.7 of the excess
CLASSES = 3  # of eq. 24: negative, neutral, positive


class MCAF(nn.Module):
    temperature: Tensor

    def __init__(self, widths: Mapping[str, int], settings: MCAFSettings, outputs: int) -> None:
        super().__init__()
        self.settings = settings
        streams, heads = len(widths), settings.attention_heads
        width = settings.width_near(DEFAULT_WIDTHS[streams])
        sizes = (heads, settings.feedforward or 2 * width, settings.dropout)
        guide, *others = widths
        self.input_dropout = nn.Dropout(settings.input_dropout)
        # Eq. 1-3. We project before the transformers, not after, so that their size does not depend on the features'.
        self.inputs = nn.ModuleDict({guide: TimeConvolution(widths[guide], width)})
        self.inputs.update({name: nn.Linear(widths[name], width) for name in others})
        self.encoders = nn.ModuleList(Transformer(settings.layers, width, *sizes) for _ in others)
        self.disentangler = Disentangler(width, len(others), *sizes) if settings.disentangle else None
        self.router = Router(streams, width, settings.renormalise, settings.flatten_maps) if settings.route else None
        fused = streams * width if settings.route else width
        self.denoiser = Denoiser(fused, width, settings.denoising_steps) if settings.denoising_steps else None
        self.outputs = nn.Linear(fused, outputs + CLASSES)
        self.register_buffer("temperature", torch.tensor(FIRST_TEMPERATURE))  # kept with the weights that it suits

    def forward(self, batch: Batch) -> Output:
        masks = [batch.masks[name] for name in self.inputs]
        anywhere = torch.stack(masks).any(dim=0)  # (B, T)
        (convolve, words), *rest = ((layer, self.input_dropout(batch.streams[n])) for n, layer in self.inputs.items())
        language, others = convolve(words, masks[0]), [project(x) for project, x in rest]
        order = positions(language)
        others = [encode(x + order, mask) for encode, x, mask in zip(self.encoders, others, masks[1:], strict=True)]

        if batch.targets is not None:
            self.temperature.fill_(LAST_TEMPERATURE + (FIRST_TEMPERATURE - LAST_TEMPERATURE) * COOLING**batch.epoch)
        purified = self.disentangler(language, masks[0]) if self.disentangler else language
        guide = masked_mean(purified, masks[0], dim=1)  # (B, d)
        insights = {}
        if self.router:
            fused, insights["routing"] = self.router([purified, *others], masks, self.temperature)  # (B, T, S d)
        else:  # the additive fusion of Table III
            fused = sum(others, purified)
        insights["fused"] = masked_mean(self.denoiser(fused, guide) if self.denoiser else fused, anywhere, 1)  # eq. 23
        value, classes = self.outputs(insights["fused"]).tensor_split([-CLASSES], dim=1)  # eq. 24-25
        if batch.targets is None:
            probes = {}
            if self.disentangler and batch.explain:
                bias = masked_mean(self.disentangler.bias(language, masks[0]), masks[0], dim=1)
                probes = {"semantic factor": guide, "bias factor": bias}
            return Output(value, insights=insights | {"classes": classes.softmax(dim=1)}, probes=probes)

        losses = self.disentangler.losses(language, purified, masks[0], others, masks[1:]) if self.disentangler else {}
        if (score := batch.objective.first_score(batch.targets)) is not None:  # a row with no score is skipped
            wanted = torch.where(score.isnan(), -100, score.nan_to_num().sign().long() + 1)
            losses["class"] = F.cross_entropy(classes, wanted, reduction="sum") / (wanted >= 0).sum().clamp(min=1)
        if self.denoiser:
            losses["denoising"] = self.denoiser.loss(fused, guide, anywhere)
        return Output(value, {n: self.settings.loss_weights[n] * loss for n, loss in losses.items()})
