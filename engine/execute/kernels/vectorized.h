#pragma once

// Also compiles a function, and all that it calls, for AVX2. This is off under ThreadSanitizer,
// which crashes because the loader picks a version before the sanitizer has started.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define REGRAFT_VECTORIZED [[gnu::flatten, gnu::target_clones("avx2", "default")]]
#else
#define REGRAFT_VECTORIZED
#endif
