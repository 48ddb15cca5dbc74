version: 1
description: A LaMa release checkpoint, averaged over epochs
params:
  epochs: [last]
  leave_discriminators: false
  leave_losses: false
source: {find: 'models/${epochs}.ckpt', combine: average, weights: state_dict}
checks: [{source: training.yaml}]
rules:
  - match: '^discriminator\.'
    when: not leave_discriminators
    drop: true
    optional: true
  - match: ^loss_
    when: not leave_losses
    drop: true
    optional: true
output: {file: models/best.ckpt, drop: [optimizer_states], copy: [config.yaml]}
