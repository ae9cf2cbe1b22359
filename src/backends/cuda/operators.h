/* The five operators on a CUDA device. They queue their kernels and return. */
#ifndef HR_BACKENDS_CUDA_OPERATORS_H
#define HR_BACKENDS_CUDA_OPERATORS_H

#include "backends/cuda/state.h"

hr_status hr_cuda_run_norm_pair(hr_device *device, const hr_norm_pair_args *args, hr_error *error);
hr_status hr_cuda_run_softmax(hr_device *device, const hr_softmax_args *args, hr_error *error);
hr_status hr_cuda_run_product(hr_device *device, const hr_product *product, hr_error *error);

#endif
