"""The facts of each public benchmark: its labels, its official splits, and the scores that papers report on it."""

from dataclasses import dataclass

FROM_THE_PAPERS = (
    "As printed in the CAGMamba and MCAF papers. CAGMamba and Self-MM fine-tune their text encoder. "
    "CAGMamba's table has its own Acc-2 and F1 transposed, which is put right here."
)


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    title: str
    label_range: tuple[float, float] | None = None
    protocol: str = "mosi"
    target: str = ""  # as for `init --target`, where it is not the role `label`
    classes: int = 0  # of the target that the published scores are about
    language: str
    sizes: tuple[int, int, int]  # of the official splits. Only on those do scores compare with the published ones
    metrics: tuple[str, ...]
    published: dict[str, tuple[str, ...]]  # each method's test scores on `metrics`, with the digits that were printed
    source: str = FROM_THE_PAPERS


BENCHMARKS = {
    "mosi": Benchmark(
        title="CMU-MOSI",
        label_range=(-3, 3),
        protocol="mosi",
        language="en",
        sizes=(1284, 229, 686),
        metrics=("mae", "corr", "acc2_non0", "acc7"),
        published={
            "CAGMamba": ("0.56", "0.88", "90.09", "52.48"),
            "MCAF": ("0.702", "0.803", "86.52", "49.83"),
            "Self-MM": ("0.708", "0.796", "85.46", "46.67"),
            "MulT": ("0.879", "0.702", "80.98", "36.91"),
            "TFN": ("0.947", "0.673", "79.08", "34.46"),
            "LMF": ("0.950", "0.651", "79.18", "33.82"),
        },
    ),
    "mosei": Benchmark(
        title="CMU-MOSEI",
        label_range=(-3, 3),
        protocol="mosi",
        language="en",
        sizes=(16326, 1871, 4659),
        metrics=("mae", "corr", "acc2_non0", "acc7"),
        published={
            "CAGMamba": ("0.51", "0.82", "88.72", "54.56"),
            "MCAF": ("0.536", "0.772", "86.72", "54.07"),
            "Self-MM": ("0.531", "0.765", "85.15", "53.83"),
            "MulT": ("0.559", "0.733", "84.63", "52.84"),
            "TFN": ("0.573", "0.714", "81.89", "51.60"),
            "LMF": ("0.576", "0.717", "84.63", "51.59"),
        },
    ),
    "sims": Benchmark(
        title="CH-SIMS",
        label_range=(-1, 1),
        protocol="sims",
        language="zh",
        sizes=(1368, 456, 457),
        metrics=("mae", "corr", "acc2", "acc5"),
        published={
            "CAGMamba": ("0.351", "0.703", "83.13", "47.03"),
            "MMML": ("0.349", "0.701", "81.18", "49.38"),
            "Self-MM": ("0.425", "0.595", "80.04", "41.53"),
            "MulT": ("0.453", "0.564", "78.56", "37.94"),
            "TFN": ("0.432", "0.591", "78.38", "39.30"),
            "LMF": ("0.441", "0.576", "77.77", "40.53"),
        },
    ),
    "meld": Benchmark(
        title="MELD",
        target="emotion:class=Emotion",
        classes=7,
        language="en",
        sizes=(9989, 1109, 2610),
        metrics=("f1_weighted",),
        source="For the seven emotions, from each method's paper or repository. All fine-tune their text encoder.",
        published={
            "BiosERC, 13B parameters": ("69.83",),
            "InstructERC, 7B parameters": ("69.15",),
            "SPCL": ("67.25",),
            "CoMPM": ("66.52",),
            "COSMIC, which also sees later turns": ("65.21",),
            "RoBERTa-large with no context": ("62.02",),
        },
    ),
}
