// Planning makes millions of small objects: 100,000 tensors take under half the time with mimalloc.
#ifdef REGRAFT_MIMALLOC
#include <mimalloc-new-delete.h>
#endif
