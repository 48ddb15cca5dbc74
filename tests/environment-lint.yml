# What `make lint` adds to environment.yml.
channels: [conda-forge]
dependencies:
  - clang-tools=22
  - clang-22  # For the headers of the compiler itself, which clang-tools lacks.
  - actionlint
