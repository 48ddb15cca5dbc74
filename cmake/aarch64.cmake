# Cross-compiles for aarch64 against the libraries that `make test-arm` unpacks, and runs under qemu.
cmake_path(SET tools NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../.env/aarch64)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_SYSROOT ${tools}/debian)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L ${CMAKE_SYSROOT})
foreach(kind INCLUDE LIBRARY PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
set(PKG_CONFIG_EXECUTABLE /usr/bin/pkg-config) # conda's would move each path a second time.
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${CMAKE_SYSROOT})
set(ENV{PKG_CONFIG_LIBDIR} ${CMAKE_SYSROOT}/usr/lib/aarch64-linux-gnu/pkgconfig)
set(REGRAFT_TORCH_LIBRARY ${tools}/packages/torch/lib/libtorch_cpu.so)
