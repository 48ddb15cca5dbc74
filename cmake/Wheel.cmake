# What a wheel holds. All but the commands and the schemas lies in the package, so that it stays
# together wherever pip puts that.
install(TARGETS migrate regraft_python regraft_backend regraft-hdf5 DESTINATION regraft)
install(DIRECTORY schemas DESTINATION ${SKBUILD_DATA_DIR}/share/regraft)
# The torch that it was built with is gone by the time the wheel is installed.
set_target_properties(regraft_backend PROPERTIES INSTALL_RPATH "")

add_executable(launcher frontends/python/launcher.cc)
target_compile_definitions(launcher PRIVATE
  REGRAFT_PYTHON_VERSION="${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}")
foreach(name migrate regraft)
  install(PROGRAMS $<TARGET_FILE:launcher> DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME ${name})
endforeach()

if(NOT REGRAFT_MANYLINUX)
  regraft_carry_libraries(migrate regraft/lib $ORIGIN/lib)
  regraft_carry_libraries(regraft-hdf5 regraft/lib/hdf5 $ORIGIN/lib/hdf5)
  regraft_set_rpath(regraft_python $ORIGIN/lib)
  return()
endif()

# auditwheel brings in what a binary links, but cannot see what the engine loads by name. So a
# module with no code of its own links each of those, and the engine loads that.
file(CONFIGURE OUTPUT generated/empty.cc CONTENT "")
add_library(regraft_curl MODULE ${PROJECT_BINARY_DIR}/generated/empty.cc)
target_link_libraries(regraft_curl PRIVATE -Wl,--push-state,--no-as-needed curl -Wl,--pop-state)

# Only the functions that the engine lists, since the rest would bring libxml2 and iconv along.
file(READ engine/storage/archive/libarchive.h header)
string(REGEX MATCHALL " F\\([a-z0-9_]+" functions "${header}")
list(TRANSFORM functions REPLACE " F\\(" "LINKER:--undefined=archive_")
add_library(regraft_archive MODULE ${PROJECT_BINARY_DIR}/generated/empty.cc)
target_link_options(regraft_archive PRIVATE ${functions} LINKER:-Bsymbolic,--no-undefined)
target_link_libraries(regraft_archive PRIVATE :libarchive.a bz2 lzma zstd)

target_link_directories(regraft_curl PRIVATE ${curl_headers}/../lib)
target_link_directories(regraft_archive PRIVATE ${libarchive_headers}/../lib)
install(TARGETS regraft_curl regraft_archive DESTINATION regraft)
