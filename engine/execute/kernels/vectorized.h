#pragma once

// Compiles a function, with all that it calls, for AVX2 as well. The loader picks one before
// ThreadSanitizer has started, which that does not survive.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define REGRAFT_VECTORIZED [[gnu::flatten, gnu::target_clones("avx2", "default")]]
#else
#define REGRAFT_VECTORIZED
#endif
