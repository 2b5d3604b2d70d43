/* The compute kernel. Of its three processors, only the one that does the maths runs routines. */
#include "tensix.h"

#ifdef TRISC_MATH
#include "backend/tenstorrent/kernels/routines.h"
#endif
