# What `cmake --install` and the wheel hold. Both lay a prefix out alike, and it may be moved:
#   bin/            migrate, regraft
#   lib/regraft/    the backend, and copies of the libraries that the engine links
#   share/regraft/  schemas
option(REGRAFT_CARRY_LIBRARIES "Install copies of the libraries that Regraft links" ON)

set(bin bin)
set(lib lib)
set(share share)
if(SKBUILD)
  set(bin ${SKBUILD_SCRIPTS_DIR})
  set(lib ${SKBUILD_DATA_DIR}/lib)
  set(share ${SKBUILD_DATA_DIR}/share)
  # The torch that it was built with is gone by the time the wheel is installed.
  set_target_properties(regraft_backend PROPERTIES INSTALL_RPATH "")
endif()

# An RPATH, unlike a RUNPATH, also serves the carried libraries' own needs.
function(regraft_find_carried target)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "${ARGN}")
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endfunction()

regraft_find_carried(migrate $ORIGIN/../lib/regraft)
install(TARGETS migrate DESTINATION ${bin})
install(TARGETS regraft_backend DESTINATION ${lib}/regraft)
install(DIRECTORY schemas DESTINATION ${share}/regraft)
install(CODE "
  set(bin [[${bin}]])
  set(lib [[${lib}]])
  set(is_wheel ${SKBUILD})
  set(carries_libraries ${REGRAFT_CARRY_LIBRARIES})
  set(command [[$<TARGET_FILE:migrate>]])
  include([[${CMAKE_CURRENT_LIST_DIR}/finish_install.cmake]])")

if(SKBUILD)
  # From PREFIX/lib/python3.N/site-packages/regraft, or from PREFIX/regraft after `pip --target`.
  regraft_find_carried(regraft_python $ORIGIN/../../../../lib/regraft $ORIGIN/../lib/regraft)
  install(TARGETS regraft_python DESTINATION regraft)
  return()
endif()

add_library(regraft SHARED frontends/cpp/regraft.cc)
target_link_libraries(regraft PRIVATE regraft_driver)
target_link_options(regraft PRIVATE LINKER:--exclude-libs,ALL)
target_include_directories(regraft INTERFACE $<INSTALL_INTERFACE:include>)
target_compile_features(regraft INTERFACE cxx_std_17)
set_target_properties(regraft PROPERTIES CXX_VISIBILITY_PRESET hidden VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
regraft_find_carried(regraft $ORIGIN/regraft)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(regraft-config-version.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS regraft EXPORT regraft-targets DESTINATION lib)
install(DIRECTORY frontends/cpp/regraft DESTINATION include)
install(EXPORT regraft-targets NAMESPACE regraft:: DESTINATION lib/cmake/regraft)
install(FILES cmake/regraft-config.cmake ${PROJECT_BINARY_DIR}/regraft-config-version.cmake
        DESTINATION lib/cmake/regraft)
