import pytest

from sentifuse.errors import SentifuseError
from sentifuse.workspace.config.params import read_params

GOOD = """
dataset: {labels: labels.csv}
features:
  words: {extractor: text, model: some/model, layers: 6}
runs:
  mine: {head: gcmn, streams: {text: words}, window: 2, lr: 1e-3, model: {width: 8}}
"""


def test_short_forms_and_windows_line_ends(saved):
    params = read_params(saved("\ufeff" + GOOD.replace("\n", "\r\n"), "params.yaml"))
    run = params.runs["mine"]
    assert params.features["words"].layers == (6,)
    assert (run.streams, run.window, run.lr, run.model.width) == ({"text": ("words",)}, {"text": 2}, 0.001, 8)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("dataset", "datset", "'datset' in the top level. Did you mean 'dataset'"),
        ("labels:", "Labels:", "'Labels' in dataset. Did you mean 'labels'"),
        ("layers", "layer", "'layer' in features.words. Did you mean 'layers'"),
        ("extractor", "extracter", "Did you mean 'extractor'"),
        ("extractor: text", "extractor: txt", "Did you mean 'text'"),
        ("extractor: text", "extractor: speech", "Set dataset.media"),
        ("layers: 6", "pooling: mask", "needs a prompt with one <mask>"),
        ("layers: 6", "pooling: max", "features.words.pooling: Input should be 'mean'"),
        ("model: some/model,", "", "features.words.model: Field required"),
        ("layers: 6", "adapt: {rnk: 4}", "'rnk' in features.words.adapt. Did you mean 'rank'"),
        ("layers: 6", "adapter_file: mine", "unknown key 'adapter_file'"),
        ("layers: 6}\nruns:\n  mine: {", "adapt: true}\nruns:\n  mine: {folds: 3, ", "the held-out ones too"),
        ("lr:", "seed:", "'seed' in runs.mine. Did you mean 'seeds'"),
        ("lr:", "learning_rate:", "'learning_rate' in runs.mine. Did you mean 'lr'"),
        ("lr:", "Learning-Rate:", "Did you mean 'lr'"),
        ("layers: 6", "adapt: {learning_rate: 1}", "features.words.adapt. Did you mean 'lr'"),
        ("width", "hidden_size", "Did you mean 'width'"),
        ("width", "learning_rate", "belongs to the run. Write runs.mine.lr"),
        ("labels.csv", "labels.csv, latex_names: {mien: x}", "'mien' in dataset.latex_names. Did you mean 'mine'"),
        ("1e-3", "fast", "runs.mine.lr: .* not 'fast'"),
        ("1e-3", "0", "runs.mine: lr must be above 0"),
        ("width", "widht", "'widht' in runs.mine.model. Did you mean 'width'"),
        ("text: words", "text: word", "Did you mean 'words'"),
        ("text: words", "txt: words", "Did you mean 'text'"),
        ("text: words", "text: 'words:std'", "pooling of words .* is 'std'"),
        ("window: 2", "window: 2, context: joined", "Set `context: 2` in features.words"),
        ("gcmn", "mcaf", "takes no window"),
        ("mine:", "a;b:", "'a;b' can't be a name"),
        ("lr: 1e-3", "lr: 1, lr: 2", "not valid YAML"),
    ],
)
def test_a_mistake_is_named(saved, old, new, complaint):
    with pytest.raises(SentifuseError, match=f"params.yaml.*{complaint}"):
        read_params(saved(GOOD.replace(old, new), "params.yaml"))
