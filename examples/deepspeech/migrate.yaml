version: 1
description: DeepSpeech's checkpoint loading, for training, transfer learning or evaluation
params:
  load: {default: auto, choices: [auto, best, last, init]}
  training: true
  load_cudnn: false
  force_initialize_learning_rate: false
  drop_source_layers: 0
source:
  find:
    - ${'best_dev_checkpoint' if load in ['auto', 'best'] else null}
    - ${'checkpoint' if load in ['auto', 'last'] else null}
  absent: ${'initialize' if training and load in ['auto', 'init'] else 'error'}
unexpected: drop  # TensorFlow restores what the graph has, and ignores the rest.
allow: [unexpected, little-copied, needs-values]
checks: [{source: english.yaml, target: new-alphabet.yaml, set: {drop_source_layers: 1}}]
rules:
  - match: '^learning_rate$'
    initialize:
      method: target
      existing: ${'replace' if force_initialize_learning_rate else 'keep'}
    optional: true
  - match: Adam
    when: load_cudnn
    initialize: {method: target, existing: keep}
    optional: true
  - match: "${[2, 3, 'lstm', 5, 6][-drop_source_layers:]}"
    when: training and drop_source_layers > 0
    initialize: {method: target, existing: replace}
output: {file: model.ckpt}
