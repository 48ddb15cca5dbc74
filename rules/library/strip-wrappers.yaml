version: 1
description: Removes what DDP, FSDP, torch.compile and activation checkpointing add to names
params:
  module: {default: anywhere, choices: [anywhere, leading, nowhere]}
rules:
  # DDP wraps a whole network, so elsewhere the word may be the name of a real submodule.
  - when: module == 'anywhere'
    match: '^(?:[^.]*:)?(?:(?:module|_orig_mod|_(?:checkpoint|fsdp)_wrapped_module)\.)*(?:.*(?P<inner>\.module\.))?'
    expect:
      that: not inner or count(inner) == 1
      warn: true
      message: >-
        `module.` is stripped from the middle of only some names; if it is a real submodule, set
        the param `module` to leading
    optional: true
  - when: module == 'anywhere'
    match: '(^|\.|:)((module|_orig_mod|_(checkpoint|fsdp)_wrapped_module)\.)+'
    rename: '\1'
    optional: true
  - when: module != 'anywhere'
    match: '(^|\.|:)((_orig_mod|_(checkpoint|fsdp)_wrapped_module)\.)+'
    rename: '\1'
    optional: true
  - when: module == 'leading'
    match: '(^|:)module\.'
    rename: '\1'
    optional: true
