# What scored best on validation data: docs/settings.md. Whatever is not named here is as in `light`.
# A feature that no run reads is left out.
extends: light

features:
  roberta: {model: FacebookAI/roberta-large, layers: [17, 18, 19, 20]}
  modernbert: &modernbert
    about: a second reading of the transcript
    stream: text
    extractor: text
    model: answerdotai/ModernBERT-large
    layers: [17, 18, 19, 20]
    prompt: "{text}. It was <mask>."
    pooling: [mask]
  roberta_tuned:
    <<: *modernbert
    about: the transcript, after the encoder is tuned on the training split
    model: FacebookAI/roberta-large
    pooling: [mask, mean]
    adapt: {epochs: 3}
  modernbert_tuned:
    <<: *modernbert
    about: the second reading, tuned likewise
    adapt: {epochs: 3}
  whisper:
    about: the voice
    stream: audio
    extractor: speech
    model: openai/whisper-small
    layers: [4, 5, 6]
    trim: true
    pooling: [mean, std, sequence]
  whisper_medium:
    about: the voice, by a larger encoder
    stream: audio
    extractor: speech
    model: openai/whisper-medium
    layers: [9, 10, 11, 12]
    trim: true
    precision: exact # a few of its steps have huge values, and rounding changes which
    pooling: [mean, std]

chinese:
  roberta_tuned:
    {name: bert_tuned, model: google-bert/bert-base-chinese, layers: [8, 9, 10], prompt: "{text}。我觉得很<mask>。"}
  modernbert: null
  modernbert_tuned: null

multilingual:
  roberta_tuned: {name: xlm_roberta_tuned, model: FacebookAI/xlm-roberta-base, layers: [7, 8, 9]}
  modernbert: null
  modernbert_tuned: null

runs:
  gcmn: {streams: {audio: [whisper]}, input_decay: 30}
  mcaf: {streams: {audio: [whisper]}, input_decay: 30}
  frozen: &frozen
    about: GCMN on both text encoders, as they are
    head: gcmn
    streams: {text: [roberta, modernbert], audio: [whisper], face: [dinov2]}
    context: pooled
    window: {text: 5, audio: 1, face: 1}
    seeds: 5
    lr: 0.001
    stream_dropout: 0.15
    linear_path: 0.3
    input_decay: 30
  best:
    <<: *frozen
    about: GCMN on the tuned text encoders
    streams: {text: [roberta_tuned, modernbert_tuned], audio: [whisper], face: [dinov2]}

# Changes to the runs for some corpora.
medium:
  frozen: {batch_size: 64, lr: 0.003, epochs: 8, anneal: true, input_decay: 60}
mosi:
  mcaf_tuned:
    about: MCAF on BERT's tokens, each beside the tuned encoders' readings
    head: mcaf
    streams: {text: [bert, "roberta_tuned:mask", modernbert_tuned], audio: [whisper], face: [dinov2]}
    seeds: 5
    lr: 0.001
    stream_dropout: 0.15
    linear_path: 0.3
    input_decay: 30
mosei: # tuning takes hours on a CPU. Add `adapt: true` to the text features where there is a GPU
  frozen: null
  best: {about: GCMN on both text encoders, streams: {text: [roberta, modernbert]}}
meld: # tuning gains nothing here
  frozen: null
  best: {about: GCMN on both text encoders, streams: {text: [roberta, modernbert]}}
sims: # tuning gains nothing here
  frozen: null
  best: {about: GCMN with a longer context, streams: {text: [roberta]}}
few_transcripts: # too few to tune on, as in acted speech
  frozen: null
  gcmn: {input_decay: 10}
  mcaf: {input_decay: 10}
  best: {about: GCMN on both text encoders, streams: {text: [roberta, modernbert]}, input_decay: 10}
unlabelled: # there is nothing to tune on yet
  frozen: null
  mcaf_tuned: null
  best: {about: GCMN on both text encoders, streams: {text: [roberta, modernbert]}}
folds: # tuning once for each fold takes long. Add `adapt: true` to a text feature where there is time
  frozen: null
  mcaf_tuned: null
  best: {about: GCMN on both text encoders, streams: {text: [roberta, modernbert]}, refit: true}
  decision: {streams: {text: [roberta, modernbert], audio: [whisper]}}
voice: # few transcripts, so the sound has to carry most of the label
  best:
    about: GCMN on a larger speech encoder
    streams: {audio: [whisper_medium]}
    model: {dropout: 0.1, input_dropout: 0}
    <<: &quick {batch_size: 128, lr: 0.004, patience: 4, linear_path: 0}
    average: 3
  gcmn: {<<: *quick, epochs: 60, anneal: false}
  mcaf: {batch_size: 64, lr: 0.002, patience: 3, linear_path: 0}
  decision:
    about: a linear model for each stream, which fusion has to beat
    head: decision
    streams: {text: [roberta, modernbert], audio: [whisper_medium], face: [dinov2]}
    seeds: 1
