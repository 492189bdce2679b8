# The two papers' set-ups. Where they are silent (layers, pooling, GCMN's learning rate), see docs/heads.md.
features:
  roberta:
    about: the transcript and the two turns before it, read at a prompt's mask
    stream: text
    extractor: text
    model: FacebookAI/roberta-large
    layers: [17, 18, 19, 20]
    prompt: "{text}. It was <mask>."
    pooling: [mask, mean]
    adapt: {epochs: 3}
  bert:
    about: the transcript, token by token
    stream: text
    extractor: text
    model: google-bert/bert-base-uncased
    pooling: [sequence]
    adapt: {epochs: 4, depth: 12}
  data2vec:
    about: the voice
    stream: audio
    extractor: speech
    model: facebook/data2vec-audio-large-960h
    pooling: [mean]
  librosa:
    about: 20 MFCCs
    stream: audio
    extractor: acoustics
    measures: [mfcc]
    pooling: [mean, std, sequence]
  pyfeat:
    about: action units, emotions and head pose
    stream: face
    extractor: pyfeat
    pooling: [mean, std, sequence]

chinese:
  roberta: {name: bert_mask, model: google-bert/bert-base-chinese, layers: [8, 9, 10], prompt: "{text}。我觉得很<mask>。"}
  bert: {model: google-bert/bert-base-chinese}
  data2vec: {name: hubert, model: TencentGameMate/chinese-hubert-large}

multilingual:
  roberta: {name: xlm_roberta, model: FacebookAI/xlm-roberta-large}
  bert: {model: google-bert/bert-base-multilingual-cased}

runs:
  gcmn:
    about: CAGMamba's streams, windows, loss and schedule
    head: gcmn
    streams: {text: [roberta], audio: [data2vec]}
    context: joined
    window: {text: 2, audio: 1}
    loss: mse
    batch_size: 16
    epochs: 200
    patience: 8
    seeds: 5
    lr: 0.0003
    input_decay: 30
  mcaf:
    about: MCAF's streams, sizes and schedule
    head: mcaf
    streams: {text: [bert], audio: [librosa], face: [pyfeat]}
    model: {width: 128, feedforward: 512, flatten_maps: 50}
    stretch: true
    batch_size: 64
    epochs: 30
    patience: 30
    seeds: 5
    lr: 0.0001

# The paper's shorter schedule for the larger corpus.
mosei:
  mcaf: {epochs: 15, patience: 15, lr: 0.00005}
