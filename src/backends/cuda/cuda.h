/* The CUDA back end, for compute capability 8.0 and later. It is built only where nvcc is found. */
#ifndef HR_BACKENDS_CUDA_CUDA_H
#define HR_BACKENDS_CUDA_CUDA_H

#include "plan/backend.h"

extern const hr_backend hr_cuda_backend;

#endif
