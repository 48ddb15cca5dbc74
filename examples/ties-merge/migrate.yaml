version: 1
description: Fine-tunes of one Llama, merged by TIES
params:
  density: 0.5
source: {combine: separate}
inputs: {base: {}}
checks: [{source: [llama.yaml, llama.yaml], inputs: {base: llama.yaml}}]
rules:
  - match: '^(\d+):(.*norm\.weight)$'
    merge: {into: '\2'}
  - match: '^(\d+):'
    merge: {into: '', base: 'base:', method: ties, density: '${density}'}
  - {match: '^base:', drop: true}
