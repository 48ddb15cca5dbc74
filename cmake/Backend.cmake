# The module that holds every call into LibTorch. The engine loads it on first use.
#
# LibTorch is looked for under REGRAFT_TORCH_ROOT, then the prefix path, then in the `torch`
# package of the Python on the path.
set(REGRAFT_TORCH_ROOT "" CACHE PATH "A folder with LibTorch's include and lib")
set(torch_header torch/csrc/stable/ops.h)
if(NOT REGRAFT_TORCH_LIBRARY)
  find_program(REGRAFT_PYTHON NAMES python3 python)
  execute_process(
    COMMAND ${REGRAFT_PYTHON} -c
            "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE torch_package OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  foreach(root IN LISTS REGRAFT_TORCH_ROOT CMAKE_PREFIX_PATH torch_package CMAKE_SYSTEM_PREFIX_PATH)
    if(EXISTS ${root}/include/${torch_header})
      find_library(REGRAFT_TORCH_LIBRARY torch_cpu PATHS ${root}/lib NO_DEFAULT_PATH)
    endif()
  endforeach()
endif()
if(NOT REGRAFT_TORCH_LIBRARY)
  message(FATAL_ERROR "LibTorch 2.10 or later was not found. Install the `torch` package, or set "
                      "REGRAFT_TORCH_ROOT.")
endif()
cmake_path(GET REGRAFT_TORCH_LIBRARY PARENT_PATH torch_library_folder)

file(GLOB backend_sources CONFIGURE_DEPENDS engine/backend/*.cc)
add_library(regraft_backend MODULE ${backend_sources})
target_include_directories(regraft_backend SYSTEM PRIVATE ${torch_library_folder}/../include)
target_compile_definitions(regraft_backend PRIVATE TORCH_TARGET_VERSION=0x020a000000000000)
target_link_libraries(regraft_backend PRIVATE regraft_options ${REGRAFT_TORCH_LIBRARY}
                      ${CMAKE_DL_LIBS})
set_target_properties(regraft_backend PROPERTIES CXX_VISIBILITY_PRESET hidden
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                      BUILD_RPATH ${torch_library_folder} INSTALL_RPATH ${torch_library_folder})
add_dependencies(regraft_execute regraft_backend)
