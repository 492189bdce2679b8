"""The extractors. Each file holds a subclass of `FeatureSettings`, and the `Extractor` that those settings load.

To add one, write such a file and name its settings below. Reading params.yaml imports the files of the extractors
that it names, so they import torch, PyAV and OpenCV only inside the extractor's methods.
"""

from sentifuse.pipeline.settings import FeatureSettings
from sentifuse.registry import Registry

EXTRACTORS = Registry[FeatureSettings](
    __name__,
    text="text:TextSettings",
    speech="speech:SpeechSettings",
    acoustics="acoustics:AcousticSettings",
    face="face:FaceSettings",
    pyfeat="pyfeat:PyFeatSettings",
    table="table:TableSettings",
    imported="table:ImportedSettings",
)
