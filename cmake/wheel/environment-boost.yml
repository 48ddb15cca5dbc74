# Later builds need a newer C++ runtime than manylinux_2_28 has. This one stands apart from
# environment.yml, since the libxml2 there refuses the ICU that it brings.
channels: [conda-forge]
dependencies:
  - boost-cpp=1.78
