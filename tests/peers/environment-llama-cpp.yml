# llama.cpp judges our GGUF files. It brings its own BLAS and C++ runtime, so it stands alone.
channels: [conda-forge]
dependencies:
  - llama.cpp=*=cpu*
