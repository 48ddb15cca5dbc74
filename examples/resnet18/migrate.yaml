version: 1
description: ResNet-18 with a new head for 10 classes
target: resnet18-10.yaml
allow: [not-exercised]  # models.py leaves the new head out.
checks: [{source: resnet18.yaml}]
rules:
  - match: '^fc\.weight$'
    copy-if-shape-equal: {else: {method: normal, std: 0.01}}
  - match: '^fc\.bias$'
    copy-if-shape-equal: {else: zeros}
