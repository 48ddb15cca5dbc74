version: 1
description: Lets pass what load_state_dict lets pass, other dtypes and a batch norm with no count
rules:
  - where: in_target
    cast: target
    optional: true
  - match: '(^|\.)num_batches_tracked$'
    initialize: {method: zeros, existing: keep}
    optional: true
