# regraft-hdf5, the child process that lists HDF5 files. Nothing else links libhdf5.
find_path(hdf5_headers hdf5.h PATH_SUFFIXES hdf5/serial REQUIRED)
find_library(hdf5_library NAMES hdf5 hdf5_serial NAMES_PER_DIR REQUIRED)

file(GLOB lister_sources CONFIGURE_DEPENDS engine/backend/hdf5/*.cc)
add_executable(regraft-hdf5 ${lister_sources})
# It does without regraft_options, since no sanitizer can start within its limit on memory.
target_compile_options(regraft-hdf5 PRIVATE -Wall -Wextra)
target_include_directories(regraft-hdf5 PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(regraft-hdf5 SYSTEM PRIVATE ${hdf5_headers})
target_link_libraries(regraft-hdf5 PRIVATE ${hdf5_library} nlohmann_json::nlohmann_json)

if(REGRAFT_PYTHON_PACKAGE)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/python/regraft)
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/regraft-hdf5
       ${PROJECT_BINARY_DIR}/python/regraft/regraft-hdf5 SYMBOLIC)
endif()
