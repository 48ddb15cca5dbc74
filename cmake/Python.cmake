# The `regraft` package. In a build folder, PYTHONPATH=build/python imports it.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m pybind11 --cmakedir
                OUTPUT_VARIABLE pybind11_hint OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(pybind11 CONFIG REQUIRED HINTS ${pybind11_hint})

set(package ${PROJECT_BINARY_DIR}/python/regraft)
file(GLOB native_sources CONFIGURE_DEPENDS frontends/python/native/*.cc)
pybind11_add_module(regraft_python NO_EXTRAS ${native_sources})
target_link_libraries(regraft_python PRIVATE regraft_driver)
target_link_options(regraft_python PRIVATE LINKER:--exclude-libs,ALL)
target_compile_definitions(regraft_python PRIVATE REGRAFT_VERSION="${PROJECT_VERSION}")
set_target_properties(regraft_python PROPERTIES OUTPUT_NAME _native
                      LIBRARY_OUTPUT_DIRECTORY ${package})

file(MAKE_DIRECTORY ${package})
file(GLOB package_files CONFIGURE_DEPENDS LIST_DIRECTORIES true frontends/python/regraft/*)
list(FILTER package_files EXCLUDE REGEX __pycache__)
foreach(path IN LISTS package_files ITEMS ${PROJECT_BINARY_DIR}/libregraft_backend.so)
  cmake_path(GET path FILENAME name)
  file(CREATE_LINK ${path} ${package}/${name} SYMBOLIC)
endforeach()
