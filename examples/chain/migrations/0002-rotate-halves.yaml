version: 1
description: Rotary positions pair the halves of a head, and no longer neighbouring channels
# Only values change, so nothing but a stamp tells whether a checkpoint has this step.
source:
  like: 0001-rename-layers.model.yaml
  weights: model
  follow: [{entry: optimizer, groups: ['.*']}, ema]
target: 0001-rename-layers.model.yaml
rules:
  - match: '\.(q|k)\.weight$'
    rearrange:
      pattern: (head pair two) width -> (head two pair) width
      # The default is for dry runs: a description from `migrate new` has no entries.
      axes: {head: "${get(entries, 'heads', 2)}", two: 2}
