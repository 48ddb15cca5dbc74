# Builds each YAML file of rules/library into the binary, as a row of a table.
file(GLOB library_sets CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/rules/library/*.yaml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${library_sets})
set(library_rows "")
foreach(path IN LISTS library_sets)
  cmake_path(GET path STEM name)
  file(READ ${path} text)
  string(APPEND library_rows "LibrarySet{\"${name}\", R\"yaml(${text})yaml\"},\n")
endforeach()
file(CONFIGURE OUTPUT generated/library_sets.inc CONTENT "@library_rows@" @ONLY)
target_include_directories(regraft_language PRIVATE ${PROJECT_BINARY_DIR}/generated)

# Likewise the table of transformers' names, as one string.
set(names_table ${PROJECT_SOURCE_DIR}/engine/conventions/transformers_names.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${names_table})
file(READ ${names_table} text)
file(CONFIGURE OUTPUT generated/transformers_names.inc CONTENT "R\"json(@text@)json\"\n" @ONLY)
target_include_directories(regraft_conventions PRIVATE ${PROJECT_BINARY_DIR}/generated)
