add_library(regraft_options INTERFACE)
target_include_directories(regraft_options INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_options(regraft_options INTERFACE -Wall -Wextra -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # Once it optimizes, g++ 12 gives these for sound uses of std::vector, optional and string.
  target_compile_options(regraft_options INTERFACE -Wno-array-bounds -Wno-maybe-uninitialized
                         -Wno-restrict -Wno-stringop-overflow -Wno-stringop-overread)
endif()
target_compile_definitions(regraft_options INTERFACE JSON_USE_IMPLICIT_CONVERSIONS=0)
# Of RE2's many Abseil libraries, load only those that are called.
target_link_options(regraft_options INTERFACE LINKER:--as-needed)

if(REGRAFT_SANITIZE)
  target_compile_options(regraft_options INTERFACE -fsanitize=${REGRAFT_SANITIZE}
                         -fno-sanitize-recover=all -g1 -D_GLIBCXX_ASSERTIONS)
  target_link_options(regraft_options INTERFACE -fsanitize=${REGRAFT_SANITIZE})
endif()

if(REGRAFT_TESTS)
  enable_testing()
  add_custom_target(unit_tests)
  add_library(regraft_test_main OBJECT EXCLUDE_FROM_ALL tests/unit/main.cc)
  target_link_libraries(regraft_test_main PUBLIC doctest::doctest)
  target_compile_options(regraft_test_main PRIVATE -O0)
endif()

# The library regraft_NAME from every source under FOLDERS, and test_NAME from tests/unit/NAME.
# Sources in the directory property regraft_sources are left out, as are those of earlier components.
# Further arguments go to target_link_libraries.
function(regraft_component name folders)
  list(TRANSFORM folders APPEND /*.cc)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folders})
  get_directory_property(taken regraft_sources)
  list(REMOVE_ITEM sources ${taken})
  set_property(DIRECTORY APPEND PROPERTY regraft_sources ${sources})
  add_library(regraft_${name} STATIC ${sources})
  target_link_libraries(regraft_${name} PUBLIC regraft_options ${ARGN})

  file(GLOB_RECURSE tests CONFIGURE_DEPENDS tests/unit/${name}/*.cc)
  if(REGRAFT_TESTS AND tests)
    add_executable(test_${name} EXCLUDE_FROM_ALL ${tests})
    add_dependencies(unit_tests test_${name})
    # Tests take far longer to optimize than to run.
    target_compile_options(test_${name} PRIVATE -O0)
    # Under clang, doctest would number tests by their lines, which clash in a unity build.
    target_compile_definitions(test_${name} PRIVATE DOCTEST_COUNTER=__COUNTER__)
    target_link_libraries(test_${name} PRIVATE regraft_${name} regraft_test_main doctest::doctest)
    add_test(NAME ${name} COMMAND test_${name})
  endif()
endfunction()
