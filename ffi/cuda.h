/* The part of NVIDIA's driver API that the CUDA plugin calls. */
#ifndef OMPTARGET_CUDA_H
#define OMPTARGET_CUDA_H
#endif
