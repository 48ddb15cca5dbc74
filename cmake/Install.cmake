# What `cmake --install` lays out. The tree may be moved:
#   bin/            migrate, regraft
#   lib/regraft/    the backend, and copies of the libraries that the engine links
#   share/regraft/  schemas
install(TARGETS migrate DESTINATION bin)
install(FILES $<TARGET_FILE_DIR:migrate>/regraft DESTINATION bin)
install(TARGETS regraft_backend regraft-hdf5 DESTINATION lib/regraft)
install(DIRECTORY schemas DESTINATION share/regraft)
regraft_carry_libraries(migrate lib/regraft $ORIGIN/../lib/regraft)
# In a folder of their own, where the engine cannot take their libcurl.
regraft_carry_libraries(regraft-hdf5 lib/regraft/hdf5 $ORIGIN/hdf5)

add_library(regraft SHARED frontends/cpp/regraft.cc)
target_link_libraries(regraft PRIVATE regraft_driver)
target_link_options(regraft PRIVATE LINKER:--exclude-libs,ALL)
target_include_directories(regraft INTERFACE $<INSTALL_INTERFACE:include>)
target_compile_features(regraft INTERFACE cxx_std_17)
set_target_properties(regraft PROPERTIES CXX_VISIBILITY_PRESET hidden VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
regraft_set_rpath(regraft $ORIGIN/regraft)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(regraft-config-version.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS regraft EXPORT regraft-targets DESTINATION lib)
install(DIRECTORY frontends/cpp/regraft DESTINATION include)
install(EXPORT regraft-targets NAMESPACE regraft:: DESTINATION lib/cmake/regraft)
install(FILES cmake/regraft-config.cmake ${PROJECT_BINARY_DIR}/regraft-config-version.cmake
        DESTINATION lib/cmake/regraft)
