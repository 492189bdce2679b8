# For a laptop, with the base install. Layers, prompts and windows were chosen on validation data: docs/settings.md.
features:
  roberta:
    about: the transcript, read at a prompt's mask
    stream: text
    extractor: text
    model: FacebookAI/roberta-base
    layers: [7, 8, 9]
    prompt: "{text}. It was <mask>."
    pooling: [mask, mean]
  bert:
    about: the transcript, token by token
    stream: text
    extractor: text
    model: google-bert/bert-base-uncased
    layers: [9, 10, 11]
    pooling: [sequence]
  wav2vec2:
    about: the voice. Early layers keep its tone; late ones keep only the words
    stream: audio
    extractor: speech
    model: facebook/wav2vec2-base-960h
    layers: [1, 2, 3, 4, 5]
    pooling: [mean, std, sequence]
  librosa:
    about: MFCCs, pitch, energy and spectral shape
    stream: audio
    extractor: acoustics
    pooling: [mean, std, sequence]
  dinov2:
    about: the face, found by OpenCV
    stream: face
    extractor: face
    model: facebook/dinov2-small
    size: 112
    search_every: 4
    pooling: [mean, sequence]

# What replaces the English text encoders for a Chinese corpus.
chinese:
  roberta: {name: bert_mask, model: google-bert/bert-base-chinese, layers: [8, 9, 10], prompt: "{text}。我觉得很<mask>。"}
  bert: {model: google-bert/bert-base-chinese}

# And for any other language. An English prompt serves, since these models share their layers between languages.
multilingual:
  roberta: {name: xlm_roberta, model: FacebookAI/xlm-roberta-base, layers: [7, 8, 9]}
  bert: {model: google-bert/bert-base-multilingual-cased}

runs:
  gcmn:
    about: gated cross-modal Mamba over the utterance and the turns before it
    head: gcmn
    streams: {text: [roberta], audio: [wav2vec2, librosa], face: [dinov2]}
    context: pooled
    window: {text: 2, audio: 1, face: 1}
    seeds: 5
    lr: 0.001
    stream_dropout: 0.15
    linear_path: 0.3
  mcaf:
    about: disentangling and routing over the steps within the utterance
    head: mcaf
    streams: {text: [bert, "roberta:mask"], audio: [wav2vec2, librosa], face: [dinov2]}
    seeds: 5
    lr: 0.001
    stream_dropout: 0.15
    linear_path: 0.3

# Changes to the runs on some thousands of training rows. Every shorter schedule that was tried for MCAF scored worse.
medium:
  gcmn: {batch_size: 64, lr: 0.003, epochs: 8, anneal: true, input_decay: 60}

# Changes to the runs for cross-validation as the main protocol.
folds:
  gcmn: {refit: true}
  mcaf: {refit: true}
  decision:
    about: a linear model for each stream, which fusion has to beat
    head: decision
    streams: {text: [roberta], audio: [wav2vec2, librosa], face: [dinov2]}
    context: pooled
    window: {text: 2, audio: 1, face: 1}
    seeds: 1
    refit: true

# What replaces the prompt where the first target is of this kind.
prompts:
  class: &feeling '"{text}" I feel <mask>.'
  flags: *feeling

# For each head, and for an adapted encoder, on many thousands of training rows.
large:
  gcmn: &large {batch_size: 128, linear_path: 0, input_decay: 5, patience: 3}
  mcaf: *large
  adapt: {epochs: 2}

# For each head, on a few hundred training rows. Ridge then fits them exactly, and an epoch is only a few steps.
small:
  gcmn: {linear_path: 0, patience: 20}
  mcaf: {linear_path: 0}
