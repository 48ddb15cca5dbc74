# What `make fuzz` compiles with: libFuzzer comes with Clang.
channels: [conda-forge]
dependencies:
  - clangxx=22
  - compiler-rt=22
