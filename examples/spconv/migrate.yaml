version: 1
description: A detector from spconv 1 to spconv 2
params:
  layers: '^middle_encoder\.'
  strict: true
source:
  follow:  # With `paramwise_cfg`, mmcv makes a group for each parameter.
    - entry: optimizer
      groups:
        - ${'each' if len(get(get(entries, 'optimizer', {}), 'param_groups', [])) > 1 else ''}
missing: ${'error' if strict else 'omit'}
unexpected: ${'error' if strict else 'drop'}
checks: [{source: spconv-1.yaml, target: spconv-2.yaml}]
rules:
  - use: strip-wrappers
  - use: spconv-1-to-2
    with: {layers: '${layers}'}
  - use: legacy-scalars
  - use: as-load-state-dict
  - when: not strict
    where: in_target
    copy-if-shape-equal: {else: none}
