# libarchive is loaded when it is needed, so only its headers are used here.
find_path(libarchive_headers archive_entry.h REQUIRED)
target_include_directories(regraft_storage SYSTEM PRIVATE ${libarchive_headers})
