# The compiler and libraries of a manylinux_2_28 wheel. toolchain.cmake builds with them.
channels: [conda-forge]
dependencies:
  - python=3.12
  - pip
  - auditwheel
  - patchelf
  - gxx_impl_linux-64=14
  - sysroot_linux-64=2.28
  - pkg-config
  - pybind11
  - fmt
  - nlohmann_json
  - libutf8proc
  - isa-l
  - mimalloc
  - snappy
  - xxhash
  - yaml-cpp-static
  - re2=2022.06.01  # Later builds need a newer C++ runtime than manylinux_2_28 has.
  - libarchive>=3.8
  - liblzma-devel
  # Later builds of these two bring ICU and the AWS SDK, which would double the wheel.
  - libcurl=8.20
  - hdf5=1.14.*=nompi*
