# Everything that `make test` needs. TensorFlow has its own: tests/environment-tensorflow.yml.
name: regraft
channels: [conda-forge]
dependencies:
  - python=3.12
  - pytorch=2.13.*=cpu*
  - torchvision
  - cmake>=3.25
  - ninja
  - ccache
  - yaml-cpp
  - re2
  - libboost-devel
  - doctest
  - nlohmann_json
  - fmt
  - isa-l
  - snappy
  - xxhash
  - pkg-config
  - clang-tools=22
  - actionlint
  - pip
