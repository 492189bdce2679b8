"""The papers' ablations and our own, each fitted to a workspace's runs."""

from collections.abc import Callable
from itertools import combinations
from typing import Any

from sentifuse.errors import SentifuseError
from sentifuse.fusion.settings import RunSettings

Ablations = dict[str, dict[str, Any]]
Runs = dict[str, RunSettings]

WINDOW_PAIRS = [(0, 0), (1, 0), (0, 1), (1, 1), (1, 2), (2, 2), (3, 1), (2, 1)]  # (text, audio), as in Table 4
NOISE_LEVELS = (1, 3)
ERASING_RATES = [tenths / 10 for tenths in range(1, 10)]
WITHOUT_ADDED_PARTS = {"stream_dropout": 0, "linear_path": 0}  # which would blur the effect of a paper's own parts
WITHOUT_ANY_ADDITION = WITHOUT_ADDED_PARTS | {"input_decay": 0.01, "average": 0, "model": {"input_dropout": 0}}


def _base(runs: Runs, head: str) -> tuple[str, RunSettings]:
    """The run named after the head, or else the first that uses it."""
    for name in sorted(runs, key=lambda name: name != head):
        if runs[name].model.name == head:
            return name, runs[name]
    raise SentifuseError(f"These ablations vary a run with `head: {head}`, and params.yaml has none. Add one.")


def _cagmamba(runs: Runs) -> Ablations:
    base, run = _base(runs, "gcmn")
    context = {
        "MMML, no context": {"head": "mmml", "window": 0},
        "MMML, concatenated": {"head": "mmml"},
        "GCMN, no context": {"window": 0},
        "GCMN, concatenated": {"model": {"ordered": False}},
        "GCMN, ordered sequence": {"model": {"ordered": True}},
    }
    gates = {"single path": "none", "fixed gate": "fixed", "learned gate": "learned"}
    windows: dict[str, Any] = {
        f"text {text}, audio {audio}": {"context": "pooled", "window": {"text": text, "audio": audio, "face": audio}}
        for text, audio in WINDOW_PAIRS
    }
    if list(run.streams) == ["text"]:
        windows = {f"text {turns}": {"context": "pooled", "window": turns} for turns in range(4)}
    blocks = {"Transformer": "transformer", "bidirectional Mamba": "mamba", "BSSM": "bssm"}
    studies: Ablations = {
        "context": {"about": "CAGMamba, Table 3: how context comes in.", "variants": context if run.window else {}},
        "gates": {
            "about": "CAGMamba, Table 3: how the cross-modal path joins the streams' own.",
            "tsne": True,
            "variants": {title: {"model": {"gate": gate}} for title, gate in gates.items() if len(run.streams) > 1},
        },
        "windows": {"about": "CAGMamba, Table 4: preceding turns. Faces get as many as audio.", "variants": windows},
        "layers": {
            "about": "CAGMamba: how many layers.",
            "variants": {"1 layer" if n == 1 else f"{n} layers": {"model": {"layers": n}} for n in (1, 2, 3)},
        },
        "blocks": {
            "about": "CAGMamba, Table 5: other blocks in the BSSM's place.",
            "costs": True,
            "variants": {title: {"model": {"block": block}} for title, block in blocks.items()},
        },
    }
    return {name: {"base": base} | study for name, study in studies.items()}


def _mcaf(runs: Runs) -> Ablations:
    base, run = _base(runs, "mcaf")
    sets = [list(streams) for size in (1, 2, 3) for streams in combinations(run.streams, size)]
    return {
        "modalities": {
            "base": base,
            "about": "MCAF, Table III: each set of streams, with additive fusion and none of MCAF's modules.",
            "variants": {
                " + ".join(s): {"streams": s, "model": {"disentangle": False, "route": False, "denoising_steps": 0}}
                for s in sets
            },
        },
        "modules": {
            "base": base,
            "about": "MCAF, Table IV, and our own row for the denoiser.",
            "tsne": True,
            "variants": {
                "full MCAF": {},
                "no disentangling": {"model": {"disentangle": False}},
                "no router": {"model": {"route": False}},
                "neither": {"model": {"disentangle": False, "route": False}},
                "no denoiser": {"model": {"denoising_steps": 0}},
            },
        },
    }


def _papers_heads(runs: Runs) -> tuple[str, ...]:
    return ("gcmn", "mcaf") if any(run.model.name == "mcaf" for run in runs.values()) else ("gcmn",)


def _missing(runs: Runs) -> Ablations:
    studies: Ablations = {}
    for head in _papers_heads(runs):
        base, run = _base(runs, head)
        sets = {stream: [stream] for stream in run.streams} | ({"all": [*run.streams]} if len(run.streams) > 1 else {})
        variants = {
            f"{title}, {rate}": {"test": {"erase": dict.fromkeys(streams, rate)}}
            for title, streams in sets.items()
            for rate in ERASING_RATES
        }
        about = "Each token or frame is erased with this chance, at test time only."
        studies[f"missing-{head}"] = {"base": base, "about": about, "variants": {"whole": {}} | variants}
    return studies


def _robustness(runs: Runs) -> Ablations:
    studies: Ablations = {}
    for head in _papers_heads(runs):
        base, run = _base(runs, head)
        variants: dict[str, Any] = {"undisturbed": {}}
        for stream in run.streams:
            variants[f"no {stream}"] = {"test": {"drop": stream}}
            variants |= {f"{stream}, noise {level}": {"test": {"noise": {stream: level}}} for level in NOISE_LEVELS}
        about = "A stream is dropped, or given Gaussian noise of so many standard deviations, at test time only."
        studies[f"robustness-{head}"] = {"base": base, "about": about, "variants": variants}
    base, run = _base(runs, "gcmn")
    order = {
        "preceding turns": {"context": "pooled"},
        "random turns": {"context": "random"},
        "no context": {"window": 0},
    }
    about = "If random turns serve as well as the preceding ones, context gives the dialogue's mood, not its order."
    return studies | {"order": {"base": base, "about": about, "variants": order if run.window else {}}}


def _baselines(runs: Runs) -> Ablations:
    heads = {"ridge": "ridge", "late fusion": "late", "TFN": "tfn", "LMF": "lmf", "MMML-style": "mmml"}
    return {
        "baselines": {
            "base": _base(runs, "gcmn")[0],
            "about": "Other heads on GCMN's features, context and schedule.",
            "costs": True,
            "variants": {"GCMN": {}, "GCMN without our additions": WITHOUT_ANY_ADDITION}
            | {title: {"head": head} for title, head in heads.items()},
        },
        "sequence-baselines": {
            "base": _base(runs, "mcaf")[0],
            "about": "Other heads on MCAF's features and schedule.",
            "costs": True,
            "variants": {
                "MCAF": {},
                "MCAF without our additions": WITHOUT_ANY_ADDITION,
                "MulT": {"head": "mult"},
                "MISA": {"head": "misa"},
                "Self-MM": {"head": "self_mm"},
                "MMIM": {"head": "mmim"},
                "ALMT": {"head": "almt"},
                "ridge": {"head": "ridge"},
            },
        },
    }


ABLATION_SETS: dict[str, Callable[[Runs], Ablations]] = {
    "cagmamba": _cagmamba,
    "mcaf": _mcaf,
    "robustness": _robustness,
    "missing": _missing,
    "baselines": _baselines,
}
