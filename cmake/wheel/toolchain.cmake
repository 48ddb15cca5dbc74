# Builds for manylinux_2_28, with the tools that `make wheel` installs from the files beside this.
cmake_path(SET tools NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../../.env/manylinux)
set(CMAKE_CXX_COMPILER ${tools}/bin/x86_64-conda-linux-gnu-g++)
set(CMAKE_PREFIX_PATH ${tools} ${tools}-boost)
set(PKG_CONFIG_EXECUTABLE ${tools}/bin/pkg-config.bin)
set(REGRAFT_MANYLINUX ON)

# Debian's Python keeps a part of its headers in /usr/include.
set(CMAKE_CXX_FLAGS_INIT "-DFMT_HEADER_ONLY -ffunction-sections -idirafter /usr/include")
# Those systems' C++ runtime is too old for C++20, so each binary holds what it uses of a newer one.
# That stays hidden, or it would mix with the runtime that PyTorch loads.
set(linking "-static-libstdc++ -Wl,--gc-sections")
set(CMAKE_EXE_LINKER_FLAGS_INIT "${linking} -Wl,--exclude-libs,ALL")
set(CMAKE_MODULE_LINKER_FLAGS_INIT
    "${linking} -Wl,--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map")
