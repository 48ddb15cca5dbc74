# Later builds need a newer C++ runtime than manylinux_2_28 has. This one stands apart from
# environment.yml, since its old ICU would hold libarchive back.
channels: [conda-forge]
dependencies:
  - boost-cpp=1.78
