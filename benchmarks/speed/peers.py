"""Calls MMSA and MMSA-FET 0.4.1 at their fastest settings. It runs in their environment, not in ours."""

import json
import sys
import time
from pathlib import Path
from pickle import loads

BERT = "google-bert/bert-base-uncased"


def _mend_torch() -> None:
    """Neither of these works as MMSA calls it, on a CPU with a recent torch."""
    import torch

    class Schedule(torch.optim.lr_scheduler.ReduceLROnPlateau):
        def __init__(self, *given, verbose, **named):
            super().__init__(*given, **named)

    torch.cuda.set_device, torch.optim.lr_scheduler.ReduceLROnPlateau = lambda _: None, Schedule


def _run_mmsa(head: str, pickle: str, config: dict, seed: int) -> None:
    from MMSA import MMSA_run

    folders = dict.fromkeys(("model_save_dir", "res_save_dir", "log_dir"), ".")
    MMSA_run(head, "mosi", config=config, seeds=[seed], custom_feature=pickle, gpu_ids=[], num_workers=0, **folders)


def mmsa_scores(head: str, pickle: str, seed: int) -> dict:
    """Train its model with its settings for CMU-MOSI. In place of running BERT, it looks the exported states up."""
    import torch

    _mend_torch()
    from MMSA import get_config_regression
    from MMSA.models.subNets import BertTextEncoder
    from MMSA.trains import ATIO

    started, splits = time.perf_counter(), loads(Path(pickle).read_bytes()).values()
    states = {
        tuple(tokens[0].tolist()): torch.from_numpy(own)
        for split in splits
        for tokens, own in zip(split["text_bert"], split["text"], strict=True)
    }
    BertTextEncoder.__init__ = lambda self, **_: torch.nn.Module.__init__(self)
    BertTextEncoder.forward = lambda _, text: torch.stack([states[tuple(own)] for own in text[:, 0].long().tolist()])

    trainer, scores = ATIO().TRAIN_MAP[head], []
    score = trainer.do_test
    trainer.do_test = lambda *given, **named: scores.append(score(*given, **named)) or scores[-1]
    lengths = {"feature_length": [len(next(iter(states.values())))] * 3}
    _run_mmsa(head, pickle, get_config_regression(head, "mosi") | lengths | {"pretrained": BERT}, seed)
    test = {"mae": float(scores[-1]["MAE"]), "corr": float(scores[-1]["Corr"])}
    return test | {"epochs": len(scores) - 1, "seconds": time.perf_counter() - started}


def mmsa(head: str, pickle: str, seconds: float, most: int) -> dict:
    """Its model and settings for CMU-MOSI. Each epoch is timed, with its validation pass."""
    _mend_torch()
    from MMSA import get_config_regression
    from MMSA.trains import ATIO

    trainer, found = ATIO().TRAIN_MAP[head], {"epochs": []}
    one_epoch = trainer.do_train

    def timed(self, model, loaders, **options):
        found["parameters"] = sum(weights.numel() for weights in model.parameters())
        found["widths"] = dict(zip(("text", "audio", "face"), self.args.feature_dims, strict=True))
        while sum(found["epochs"]) < seconds and len(found["epochs"]) < most:
            started = time.perf_counter()
            one_epoch(self, model, loaders, **options)
            found["epochs"].append(time.perf_counter() - started)

    trainer.do_train = timed
    config = get_config_regression(head, "mosi") | {"early_stop": 0}  # so that a call trains one epoch
    _run_mmsa(head, pickle, config, 0)
    return found | {"batch_size": config["batch_size"]}


def fet(text: str, speech: str, folder: str, workers: int) -> dict:
    """It can fail on every clip and still end well, so the clips in its output are counted."""
    from MSA_FET import run_dataset

    config = {
        "audio": {"tool": "wav2vec", "sample_rate": 16_000, "pretrained": speech},
        "text": {"model": "bert", "device": "cpu", "pretrained": text},
    }
    splits = run_dataset(config, dataset_dir=folder, num_workers=workers, tmp_dir=Path("tmp"), log_dir=Path("log"))
    return {"clips": sum(len(split["audio"]) for split in splits.values())}


if __name__ == "__main__":
    path = Path(sys.argv[2])
    path.write_text(json.dumps(globals()[sys.argv[1]](**json.loads(path.read_text()))))
