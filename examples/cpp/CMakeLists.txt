cmake_minimum_required(VERSION 3.25)
project(load_model LANGUAGES CXX)

find_package(regraft 0.1 REQUIRED)

# find_package(Torch) serves too, but with a CUDA build of PyTorch it wants the CUDA toolkit.
find_path(torch_include torch/csrc/api/include/torch/torch.h REQUIRED)
find_library(torch_cpu torch_cpu REQUIRED)
find_library(c10 c10 REQUIRED)

add_executable(load_model load_model.cc)
target_compile_features(load_model PRIVATE cxx_std_20)
target_include_directories(load_model SYSTEM PRIVATE ${torch_include}
                           ${torch_include}/torch/csrc/api/include)
target_link_libraries(load_model PRIVATE regraft::regraft ${torch_cpu} ${c10})
