# What `dvc repro` makes. Edit it, then run `dvc repro` again: only what changed is redone.
# Every setting is listed in sentifuse's docs/settings.md.

dataset:
  title: Demo on a synthetic corpus
  labels: demo/labels.csv
  media: demo/clips
  protocol: mosi
  targets:
    label: {kind: score, columns: [label]}
    emotion: {kind: class, columns: [emotion]}

# Encoded once, into cache/<name>. A change here encodes that feature again.
features:
  roberta: # the transcript, read at a prompt's mask
    extractor: text
    model: FacebookAI/roberta-base
    layers: [7, 8, 9]
    prompt: '{text}. It was <mask>.'
    pooling: [mask, mean]
  bert: # the transcript, token by token
    extractor: text
    model: google-bert/bert-base-uncased
    layers: [9, 10, 11]
    pooling: [sequence]
  wav2vec2: # the voice. Early layers keep its tone; late ones keep only the words
    extractor: speech
    model: facebook/wav2vec2-base-960h
    layers: [1, 2, 3, 4, 5]
    pooling: [mean, std, sequence]
  librosa: # MFCCs, pitch, energy and spectral shape
    extractor: acoustics
    pooling: [mean, std, sequence]
  dinov2: # the face, found by OpenCV
    extractor: face
    model: facebook/dinov2-small
    size: 112
    search_every: 4
    pooling: [mean, sequence]

# Trained from the cache, into runs/<name>. A change here encodes nothing.
runs:
  gcmn: # gated cross-modal Mamba over the utterance and the turns before it
    head: gcmn
    streams: {text: [roberta], audio: [wav2vec2, librosa], face: [dinov2]}
    context: pooled
    window: {text: 2, audio: 1, face: 1}
    targets: [label]
    seeds: 5
    lr: 0.001
    stream_dropout: 0.15
    linear_path: 0
    patience: 20
  mcaf: # disentangling and routing over the steps within the utterance
    head: mcaf
    streams: {text: [bert, 'roberta:mask'], audio: [wav2vec2, librosa], face: [dinov2]}
    targets: [label]
    seeds: 5
    lr: 0.001
    stream_dropout: 0.15
    linear_path: 0
  text: # text alone, which fusion has to beat
    head: gcmn
    streams: {text: [roberta]}
    context: pooled
    window: {text: 2}
    targets: [label]
    seeds: 5
    lr: 0.001
    stream_dropout: 0.15
    linear_path: 0
    patience: 20
  emotion: # the same as gcmn, but it learns the emotion too
    head: gcmn
    streams: {text: [roberta], audio: [wav2vec2, librosa], face: [dinov2]}
    context: pooled
    window: {text: 2, audio: 1, face: 1}
    targets: [emotion, label]
    seeds: 5
    lr: 0.001
    stream_dropout: 0.15
    linear_path: 0
    patience: 20

# A base run and what varies, into ablations/<name>. `sentifuse add-ablations` adds the papers' own.
ablations: {}
