# Run by Install.cmake while installing: gives the command its second name, and copies libraries.
foreach(folder bin lib)
  cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_PREFIX OUTPUT_VARIABLE prefix)
  cmake_path(ABSOLUTE_PATH ${folder} BASE_DIRECTORY "${prefix}")
  set(${folder} "$ENV{DESTDIR}${${folder}}")
endforeach()

file(REMOVE "${bin}/regraft")
if(is_wheel)
  file(COPY_FILE "${bin}/migrate" "${bin}/regraft") # A wheel holds no links.
else()
  file(CREATE_LINK migrate "${bin}/regraft" SYMBOLIC)
endif()

function(carry_libraries program folder)
  # The C library is always the system's. So is the C++ one, unless the build used another.
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES "${program}" RESOLVED_DEPENDENCIES_VAR libraries
       CONFLICTING_DEPENDENCIES_PREFIX twice
       PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread)\\.so"
       POST_EXCLUDE_REGEXES "^(/usr)?/lib.*/lib(stdc\\+\\+|gcc_s)\\.so")
  foreach(name IN LISTS twice_FILENAMES)
    list(GET twice_${name} 0 first)
    list(APPEND libraries "${first}")
  endforeach()
  file(MAKE_DIRECTORY "${folder}")
  foreach(library IN LISTS libraries)
    cmake_path(GET library FILENAME name)
    file(REMOVE "${folder}/${name}") # A running program may have the old one mapped.
    file(COPY_FILE "${library}" "${folder}/${name}")
  endforeach()
endfunction()

if(carries_libraries)
  carry_libraries("${command}" "${lib}/regraft")
  cmake_path(REPLACE_FILENAME command regraft-hdf5 OUTPUT_VARIABLE lister)
  carry_libraries("${lister}" "${lib}/regraft/hdf5")
endif()
