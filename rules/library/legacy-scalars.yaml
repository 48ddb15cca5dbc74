version: 1
description: Turns a one-element vector into the 0-dim tensor that the target wants
rules:
  - where: shape == [1] and in_target and target.ndim == 0
    reshape: target
    optional: true
