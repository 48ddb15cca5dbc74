# Run by Carry.cmake while installing: copies what `program` links into `folder`.
cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_PREFIX OUTPUT_VARIABLE prefix)
set(folder "$ENV{DESTDIR}${prefix}/${folder}")

if(POLICY CMP0207)
  cmake_policy(SET CMP0207 NEW)
endif()

# The C library is always the system's. So is the C++ one, unless the build used another.
set(twice_FILENAMES "")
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
