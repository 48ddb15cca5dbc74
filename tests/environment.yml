# What the tests add to ../environment.yml, beside requirements.txt.
channels: [conda-forge]
dependencies:
  - pytorch=2.13.*=cpu*
  - torchvision
  - minio-server
  - zstd
