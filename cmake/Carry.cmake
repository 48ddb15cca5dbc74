# Installs copies of the libraries that a program links, so that it outlives its build environment.
option(REGRAFT_CARRY_LIBRARIES "Install copies of the libraries that Regraft links" ON)

# An RPATH, unlike a RUNPATH, also serves the carried libraries' own needs.
function(regraft_set_rpath target rpath)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH ${rpath})
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endfunction()

# FOLDER is relative to the prefix, and RPATH leads there from the program.
function(regraft_carry_libraries program folder rpath)
  regraft_set_rpath(${program} ${rpath})
  if(REGRAFT_CARRY_LIBRARIES)
    install(CODE "
      set(program [[$<TARGET_FILE:${program}>]])
      set(folder ${folder})
      include([[${CMAKE_CURRENT_FUNCTION_LIST_DIR}/copy_libraries.cmake]])")
  endif()
endfunction()
