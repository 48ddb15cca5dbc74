# What `make` and `make demo` need. The tests add tests/environment.yml.
name: regraft
channels: [conda-forge]
dependencies:
  - python=3.12
  - pytorch=2.13.*=cpu*
  - numpy
  - cmake>=3.25
  - ninja
  - pkg-config
  - yaml-cpp
  - re2
  - libutf8proc
  - libcurl
  - libarchive
  - hdf5
  - libboost-devel
  - doctest
  - nlohmann_json
  - fmt
  - isa-l
  - mimalloc
  - snappy
  - xxhash
  - pybind11
  - pip
