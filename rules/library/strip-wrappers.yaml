version: 1
description: Removes `module.` and `_orig_mod.`, which DDP and torch.compile add
rules:
  - match: '(^|\.|:)((module|_orig_mod)\.)+'
    rename: '\1'
    optional: true
