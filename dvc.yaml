# The stages, in order. Settings live in params.yaml; this file rarely needs an edit.
stages:
  manifest:
    desc: Check the settings and the corpus, and write down what each feature needs
    cmd: sentifuse stage manifest
    always_changed: true # the media is no dependency, so that a clone without it still works
    outs:
      - manifests:
          cache: false
          persist: true

  extract:
    foreach: ${features}
    do:
      desc: Encode the rows of one feature that nobody has encoded yet
      cmd: sentifuse stage extract ${key}
      deps:
        - manifests/features/${key}.json
      params:
        - features.${key}
      outs:
        - cache/${key}

  plan:
    desc: Name the shards and labels that each run and ablation reads
    cmd: sentifuse stage plan
    deps:
      - manifests
      - cache
    params:
      - dataset.protocol
      - runs
      - ablations
    outs:
      - plans

  train:
    foreach: ${runs}
    do:
      desc: Train one run, once for each seed
      cmd: sentifuse train ${key}
      deps:
        - plans/runs/${key}.json
      params:
        - runs.${key}
      outs:
        - runs/${key}/model
        - runs/${key}/insights.safetensors
        - runs/${key}/trial.json
      plots:
        - runs/${key}/predictions.csv:
            {template: scatter, x: label, y: prediction, title: "${key}: predictions of every seed"}
        - runs/${key}/history.csv:
            {template: scatter, x: epoch, y: valid_error, title: "${key}: validation error of every seed"}
      metrics:
        - runs/${key}/metrics.json

  ablate:
    foreach: ${ablations}
    do:
      desc: Train the variants of one ablation that nobody has trained yet, and set each against its base run
      cmd: sentifuse stage ablate ${key}
      deps:
        - plans/ablations/${key}.json
        - runs/${item.base}/predictions.csv
      params:
        - ablations.${key}
      outs:
        - ablations/${key}

  report:
    desc: Show every run beside text alone and a constant guess, then the ablations
    cmd: sentifuse stage report
    deps:
      - manifests
      - plans
      - runs
      - ablations
    params:
      - dataset
    outs:
      - reports
