cmake_minimum_required(VERSION 3.25)
project(regraft VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# Only the loops over elements, below, repay the time that -O3 takes to compile.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

option(REGRAFT_TESTS "Offer the unit tests, as the target unit_tests" ON)
option(REGRAFT_PYTHON_PACKAGE "Build the Python package" ON)
option(REGRAFT_PLAIN_POSIX "Use none of the system calls that only Linux has" OFF)
set(REGRAFT_SANITIZE "" CACHE STRING "Sanitizers to build with: address,undefined or thread")

include(cmake/Dependencies.cmake)
include(cmake/Components.cmake)

# A component links only what it may include.
regraft_component(core engine/core PUBLIC fmt::fmt nlohmann_json::nlohmann_json
                  PRIVATE Boost::headers PkgConfig::utf8proc PkgConfig::yaml_cpp PkgConfig::xxhash)
if(LINUX AND NOT REGRAFT_PLAIN_POSIX)
  set_property(DIRECTORY PROPERTY regraft_sources ${PROJECT_SOURCE_DIR}/engine/platform/posix.cc)
else()
  set_property(DIRECTORY PROPERTY regraft_sources ${PROJECT_SOURCE_DIR}/engine/platform/linux.cc)
endif()
regraft_component(platform engine/platform PUBLIC regraft_core ${CMAKE_DL_LIBS})
regraft_component(storage engine/storage PUBLIC regraft_platform Threads::Threads
                  PRIVATE Boost::headers PkgConfig::isal)
# libcurl and libarchive are loaded when they are needed, so only their headers are used here.
target_include_directories(regraft_storage SYSTEM PRIVATE ${curl_headers} ${libarchive_headers})
regraft_component(checkpoint engine/checkpoint PUBLIC regraft_storage PRIVATE PkgConfig::isal)
regraft_component(conventions engine/conventions PUBLIC regraft_checkpoint PRIVATE PkgConfig::re2)
regraft_component(formats engine/formats PUBLIC regraft_conventions
                  PRIVATE PkgConfig::isal PkgConfig::re2 Snappy::snappy)
regraft_component(plan engine/plan PUBLIC regraft_checkpoint)
regraft_component(execute engine/execute PUBLIC regraft_plan Threads::Threads)
include(cmake/Backend.cmake)
regraft_component(ranks engine/ranks PUBLIC regraft_execute)
target_compile_definitions(regraft_ranks PRIVATE REGRAFT_VERSION="${PROJECT_VERSION}")
regraft_component(report engine/report PUBLIC regraft_core)
regraft_component(compare engine/compare PUBLIC regraft_checkpoint regraft_report)
regraft_component(suggest rules/suggest PUBLIC regraft_compare)
regraft_component(language "rules/library;rules/syntax;rules/quantized;rules/actions;rules/parse"
                  PUBLIC regraft_plan regraft_conventions PRIVATE PkgConfig::re2)
regraft_component(rules rules PUBLIC regraft_language regraft_report PRIVATE PkgConfig::re2)
include(cmake/Library.cmake)
regraft_component(driver frontends/driver
                  PUBLIC regraft_rules regraft_formats regraft_ranks regraft_suggest)
# These do little work for each tensor. -Os nearly halves their size, and compiles a quarter faster.
foreach(name conventions ranks suggest driver)
  target_compile_options(regraft_${name} PRIVATE $<$<CONFIG:Release>:-Os>)
endforeach()
if(TARGET test_driver)
  target_compile_definitions(test_driver PRIVATE REGRAFT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
endif()

file(GLOB cli_sources CONFIGURE_DEPENDS frontends/cli/*.cc frontends/cli/*.h)
add_executable(migrate ${cli_sources})
target_link_libraries(migrate PRIVATE regraft_driver Boost::program_options)
target_compile_definitions(migrate PRIVATE REGRAFT_VERSION="${PROJECT_VERSION}")
find_package(mimalloc QUIET)
if(mimalloc_FOUND AND NOT REGRAFT_SANITIZE)
  target_link_libraries(migrate PRIVATE mimalloc)
  target_compile_definitions(migrate PRIVATE REGRAFT_MIMALLOC)
endif()
add_custom_command(TARGET migrate POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E create_symlink migrate $<TARGET_FILE_DIR:migrate>/regraft)
include(cmake/Store.cmake)
include(cmake/Hdf5.cmake)

if(REGRAFT_PYTHON_PACKAGE AND NOT REGRAFT_SANITIZE)
  include(cmake/Python.cmake)
endif()
include(cmake/Carry.cmake)
if(SKBUILD)
  include(cmake/Wheel.cmake)
else()
  include(cmake/Install.cmake)
endif()

# The loops over elements are optimized in every build, and round the same way on every processor.
file(GLOB kernels CONFIGURE_DEPENDS engine/execute/kernels/*.cc)
set_source_files_properties(${kernels} engine/checkpoint/strided_copy.cc engine/storage/checksum.cc
  PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off;-fno-math-errno;-fno-trapping-math")

if(REGRAFT_TESTS)
  add_subdirectory(tests/fuzz EXCLUDE_FROM_ALL)
endif()
