version: 1
description: Merges the models given as SOURCE, by SLERP, TIES, DARE or another method
params:
  method:
    default: linear
    choices: [linear, slerp, task-arithmetic, ties, dare-linear, dare-ties, model-stock]
  weights: []
  t: 0.5
  density: 1.0
  lambda: 1.0
  normalize: ${null}  # These two are left to the method.
  rescale: ${null}
source: {combine: separate}
inputs:
  base: {optional: true}
rules:
  - match: '^0:.*running_var$'
    when: "'base' in inputs"
    expect:
      that: 'false'
      warn: true
      message: a sum of changes can make a variance negative, so estimate the statistics anew
    optional: true
  - match: '^(\d+):'
    when: "'base' not in inputs"
    merge: &settings
      into: ''
      method: ${method}
      weights: ${weights}
      t: ${t}
      density: ${density}
      lambda: ${lambda}
      normalize: ${normalize}
      rescale: ${rescale}
  - match: '^(\d+):'
    when: "'base' in inputs"
    merge: {<<: *settings, base: 'base:'}
  - {match: '^base:', drop: true, optional: true}
  # What is no tensor comes from the first model.
  - {match: '^0:', rename: '', optional: true}
