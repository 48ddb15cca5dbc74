version: 1
description: One generator of a two-generator GAN, ready to resume
params:
  session: resumed
  generator: {default: G2, choices: [G1, G2]}
  lenient: ${generator == 'G1'}
source:
  weights: "${ {'G1': ['state_dict_G1'], 'G2': ['state_dict', 'state_dict_G2']}[generator] }"
  follow:
    - {entry: optimizer, of: state_dict, groups: ['.']}
    - {entry: optimizer_G1, of: state_dict_G1, groups: ['.']}
    - {entry: optimizer_G2, of: state_dict_G2, groups: ['.']}
unexpected: ${'drop' if lenient else 'error'}
allow: [needs-values]
checks: [{source: checkpoint.yaml, target: generator.yaml, set: {lenient: true}}]
rules:
  - use: strip-wrappers
  - use: as-load-state-dict
  - when: lenient
    initialize: {method: target, existing: keep}
output:
  file: model_epoch_${entries.epoch}_${session}.pth
