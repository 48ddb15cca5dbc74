# The module that holds c10d's store, for --distributed. It fits only the LibTorch that it is built
# with. Without it, the store runs in a Python process.
option(REGRAFT_C10D "Build the module that reaches c10d's store without Python" ON)
if(REGRAFT_C10D)
  add_library(regraft_store MODULE engine/backend/c10d/tcp_store.cc)
  target_include_directories(regraft_store SYSTEM PRIVATE ${torch_library_folder}/../include)
  target_link_libraries(regraft_store PRIVATE regraft_options ${REGRAFT_TORCH_LIBRARY}
                        ${torch_library_folder}/libc10.so)
  set_target_properties(regraft_store PROPERTIES CXX_VISIBILITY_PRESET hidden
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                        BUILD_RPATH ${torch_library_folder} INSTALL_RPATH ${torch_library_folder})
  install(TARGETS regraft_store LIBRARY DESTINATION lib/regraft)
endif()
