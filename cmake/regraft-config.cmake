# find_package(regraft) gives the target regraft::regraft.
include("${CMAKE_CURRENT_LIST_DIR}/regraft-targets.cmake")

# A build from conda's libraries carries their newer C++ runtime, which has to be loaded first.
get_filename_component(_regraft_runtime "${CMAKE_CURRENT_LIST_DIR}/../../regraft/libstdc++.so.6"
                       ABSOLUTE)
if(EXISTS "${_regraft_runtime}")
  set_property(TARGET regraft::regraft APPEND PROPERTY INTERFACE_LINK_LIBRARIES
               "${_regraft_runtime}")
endif()
unset(_regraft_runtime)
