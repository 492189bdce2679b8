"""The heads. Each is a plain `nn.Module` from a `Batch` to an `Output`, and knows nothing of the trainer.

To add one, write a file with its network and a subclass of `HeadSettings`, and name that subclass below.
Reading params.yaml imports the settings of the heads that it names. The heads here keep theirs apart from their
networks, so that the stages which do not train never wait for torch to import.
"""

from sentifuse.fusion.heads.settings import HeadSettings
from sentifuse.registry import Registry

HEADS = Registry[HeadSettings](
    __name__,
    gcmn="gcmn.settings:GCMNSettings",
    mcaf="mcaf.settings:MCAFSettings",
    ridge="baselines.settings:RidgeSettings",
    decision="baselines.settings:DecisionSettings",
    late="baselines.settings:LateSettings",
    tfn="baselines.settings:TFNSettings",
    lmf="baselines.settings:LMFSettings",
    mult="baselines.settings:MulTSettings",
    mmml="baselines.settings:MMMLSettings",
    misa="baselines.settings:MISASettings",
    self_mm="baselines.settings:SelfMMSettings",
    mmim="baselines.settings:MMIMSettings",
    almt="baselines.settings:ALMTSettings",
)
