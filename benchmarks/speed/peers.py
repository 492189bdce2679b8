"""Calls MMSA 2.2.1 and MMSA-FET 0.4.1 at their fastest settings. It runs in their environment, not in ours."""

import json
import sys
import time
from pathlib import Path


def mmsa(head: str, pickle: str, seconds: float, most: int) -> dict:
    """Its model and settings for CMU-MOSI. Each epoch is timed, with its validation pass."""
    import torch

    # Neither of these works on a CPU with a recent torch.
    torch.cuda.set_device = lambda _: None
    schedule = torch.optim.lr_scheduler.ReduceLROnPlateau
    torch.optim.lr_scheduler.ReduceLROnPlateau = lambda *given, verbose, **named: schedule(*given, **named)

    from MMSA import MMSA_run, get_config_regression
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
    folders = dict.fromkeys(("model_save_dir", "res_save_dir", "log_dir"), ".")
    MMSA_run(head, "mosi", config=config, seeds=[0], custom_feature=pickle, gpu_ids=[], num_workers=0, **folders)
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
