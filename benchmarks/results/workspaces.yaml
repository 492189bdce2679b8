# The workspaces behind the tables of scores in the docs. Each has:
#   init      the options of `sentifuse init`, in which {data} is the folder of the corpora
#   keep      the preset's runs that it keeps, if not all
#   params    what is merged into params.yaml. A run with `like` starts from that run of the preset
#   studies   for `sentifuse add-ablations`
mosi-best:
  init:
    - &mosi >-
      --labels {data}/mosi/label.csv --dataset mosi --table audio:opensmile={data}/mosi/opensmile73.csv
      --table audio:prosody={data}/mosi/prosody.csv --table face:units={data}/mosi/face_units.csv
    - --preset best

mosi-paper:
  init: [*mosi, --preset paper]

mosi-paper-frozen:
  init: [*mosi, --preset paper]
  params: {features: {roberta: {adapt: false}, bert: {adapt: false}}}

mosi-light:
  init: [*mosi]
  studies: [baselines]

mosi-missing:
  init: [*mosi]
  studies: [missing]

mosi-mmsa:
  init: [*mosi]
  keep: []
  params:
    runs:
      misa: &tokens {head: misa, streams: {text: [bert], audio: [opensmile, prosody], face: [units]}}
      self_mm: {<<: *tokens, head: self_mm}
      mmim: {<<: *tokens, head: mmim}
      almt: {<<: *tokens, head: almt}

mosi-decoder:
  init: [*mosi]
  keep: [text]
  params:
    features:
      smollm:
        extractor: text
        model: HuggingFaceTB/SmolLM2-135M
        layers: [20, 21, 22]
        prompt: 'Review: "{text}" Overall, the reviewer thought it was'
        pooling: [last]
    runs:
      smollm: {like: text, streams: {text: [smollm]}}

mosei:
  init: [&mosei "--labels {data}/mosei/label.csv --dataset mosei --preset best"]
  keep: [gcmn, best]

mosei-adapted:
  init: [*mosei]
  keep: [best]
  params: {features: {roberta: {adapt: {epochs: 2}}, modernbert: {adapt: {epochs: 2}}}}

mosei-emotions:
  init:
    - *mosei
    - --labels {data}/mosei/emotions.csv --target sentiment=label
    - --target emotions:flags=happy,sad,anger,surprise,disgust,fear
  keep: [gcmn]
  params:
    ablations:
      emotions: {base: gcmn, variants: {ridge: {head: ridge}, sentiment alone: {targets: [sentiment]}}}

sims:
  init:
    - &sims >-
      --labels {data}/sims/label.csv --dataset sims --preset best
      --table audio:prosody={data}/sims/prosody.csv --table face:units={data}/sims/face_units.csv
  params:
    dataset:
      targets: {label: {columns: [label], streams: {text: label_T, audio: label_A, face: label_V}}}

sims-studies:
  init: [*sims]
  keep: [gcmn, mcaf]
  studies: [cagmamba, mcaf]

meld:
  init: [&meld "--labels {data}/meld --dataset meld --preset best"]
  keep: [gcmn, best]
  params: {runs: {ridge: {like: best, head: ridge, seeds: 1}}}

meld-sentiments:
  init: [*meld, "--target sentiment:class=Sentiment"]
  keep: [best]
  params: {runs: {ridge: {like: best, head: ridge, seeds: 1}}}

meld-adapted:
  init: [*meld]
  keep: []
  params:
    features:
      tuned:
        extractor: text
        model: FacebookAI/roberta-large
        layers: [17, 18, 19, 20]
        prompt: '"{text}" I feel <mask>.'
        pooling: [mask]
        name_speakers: true
        adapt: {epochs: 1, history: 2}
    runs:
      adapted: {like: gcmn, streams: {text: [tuned]}}
      all: {like: best, streams: &all {text: [roberta, modernbert, tuned]}}
      ridge: {like: best, streams: *all, head: ridge, seeds: 1}

meld-studies:
  init: ["--labels {data}/meld --dataset meld"]
  keep: [gcmn]
  studies: [cagmamba, robustness]

dailydialog:
  init: ["--labels {data}/dailydialog/label.csv --column label=emotion"]
  keep: [gcmn]
  params: {dataset: {targets: {label: {ignore: [no emotion]}}}}

ravdess-speech:
  init:
    - &ravdess --labels {data}/ravdess8/label.csv --media {data}/ravdess8/Raw --column label=emotion --folds fold --preset best
  keep: [best, decision]

ravdess:
  init: [*ravdess, &units "--table face:units={data}/ravdess/face_units.csv"]
  keep: [best, decision]

ravdess-studies:
  init: [*ravdess, *units]
  keep: [gcmn, mcaf]
  studies: [cagmamba, mcaf]

mosi400:
  init: [&clips "--labels {data}/mosi400/label.csv --media {data}/mosi400/Raw"]

mosi400-missing:
  init: [*clips]
  keep: [gcmn]
  studies: [missing]
