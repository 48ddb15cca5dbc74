version: 1
description: Keeps the neurons of each MLP that matter most to its output
params: {neurons: 24}
source: {like: ../adapter/llama.yaml}
rules:
  - match: '\.(?P<layer>gate|up|down)_proj\.'
    take:
      dim: ${1 if layer == 'down' else 0}
      top: ${neurons}
      with: {down: .down_proj.}
      by: norm(down, 0)
output:
  config: {intermediate_size: '${neurons}'}
