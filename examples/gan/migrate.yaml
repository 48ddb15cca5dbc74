version: 1
description: One generator of a two-generator GAN, ready to resume
params:
  session: resumed
  generator: G2
  lenient: false
  stale_optimizer: error  # Or drop, or carry.
source:
  weights: "${ {'G1': ['state_dict_G1'], 'G2': ['state_dict', 'state_dict_G2']}[generator] }"
unexpected: ${'drop' if lenient else 'error'}
allow: [needs-values]
checks: [{source: checkpoint.yaml, target: generator.yaml, set: {lenient: true}}]
rules:
  - use: strip-wrappers
  - when: lenient
    initialize: {method: target, existing: keep}
output:
  file: model_epoch_${entries.epoch}_${session}.pth
  weights: state_dict
  only: [epoch, optimizer_G1, optimizer_G2, scheduler_G1]
  drop: ${['optimizer_' + generator] if stale_optimizer == 'drop' else []}
  carry: >-  # The other generator's optimizer has nothing to do with these weights.
    ${['optimizer_G1', 'optimizer_G2'] if stale_optimizer == 'carry'
    else ['optimizer_G1' if generator == 'G2' else 'optimizer_G2']}
