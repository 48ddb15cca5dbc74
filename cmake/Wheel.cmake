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

# auditwheel brings in what a binary links, but cannot see what the engine loads by name. So an
# empty module links each of those, and the engine loads that.
file(CONFIGURE OUTPUT generated/empty.cc CONTENT "")
foreach(name curl archive)
  find_library(${name}_library ${name} REQUIRED)
  add_library(regraft_${name} MODULE ${PROJECT_BINARY_DIR}/generated/empty.cc)
  target_link_libraries(regraft_${name} PRIVATE -Wl,--no-as-needed ${${name}_library} -Wl,--as-needed)
  install(TARGETS regraft_${name} DESTINATION regraft)
endforeach()
