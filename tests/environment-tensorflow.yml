# TensorFlow judges our TensorFlow files. Its libraries clash with PyTorch's, so it stands alone.
channels: [conda-forge]
dependencies:
  - python=3.12
  - tensorflow-cpu=2.19
