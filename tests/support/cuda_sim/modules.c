/* Modules and launches. A fatbin is only recognised: every module holds every kernel that was
 * compiled into the simulator. */
#include "tests/support/cuda_sim/sim.h"

#include <string.h>

#define FATBIN_MAGIC 0xba55ed50u

struct CUmod_st {
    bg_link link;
    CUcontext context;
};

struct CUfunc_st {
    bg_link link;
    CUcontext context;
    const sim_kernel *kernel;
    unsigned max_shared_bytes;
};

static sim_kernel *kernels;
static bg_list modules, functions;

void sim_register(sim_kernel *kernel)
{
    kernel->next = kernels;
    kernels = kernel;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    SIM_ENTER(CONTEXT);
    SIM_REQUIRE((uintptr_t)image % 8 == 0 && *(const uint32_t *)image == FATBIN_MAGIC,
                INVALID_IMAGE);
    *module = BG_NEW(struct CUmod_st);
    (*module)->context = sim_current();
    bg_list_append(&modules, &(*module)->link);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
    SIM_ENTER(CONTEXT);
    SIM_REQUIRE(hmod && hmod->context == sim_current(), INVALID_HANDLE);
    const sim_kernel *kernel = kernels;
    while (kernel && strcmp(kernel->name, name) != 0)
        kernel = kernel->next;
    SIM_REQUIRE(kernel, NOT_FOUND);
    *hfunc = BG_NEW(struct CUfunc_st);
    **hfunc = (struct CUfunc_st){
        .context = hmod->context, .kernel = kernel, .max_shared_bytes = SIM_DEFAULT_SHARED_BYTES};
    bg_list_append(&functions, &(*hfunc)->link);
    return CUDA_SUCCESS;
}

/* Static shared memory is ordinary static data here, and is not counted. */
CUresult cuFuncGetAttribute(int *pi, CUfunction_attribute attrib, CUfunction hfunc)
{
    SIM_ENTER(CONTEXT);
    SIM_REQUIRE(hfunc && attrib == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, INVALID_VALUE);
    *pi = 0;
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value)
{
    SIM_ENTER(CONTEXT);
    SIM_REQUIRE(attrib == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, INVALID_VALUE);
    SIM_REQUIRE(hfunc && value >= 0 && value <= SIM_SHARED_BYTES(hfunc->context->gpu),
                INVALID_VALUE);
    hfunc->max_shared_bytes = (unsigned)value;
    return CUDA_SUCCESS;
}

static CUresult run_launch(CUcontext context, void *arguments)
{
    sim_expose(context, true);
    CUresult result = sim_run_grid(arguments);
    sim_expose(context, false);
    return result;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra)
{
    SIM_ENTER(CONTEXT);
    SIM_REQUIRE(f && f->context == sim_current(), INVALID_HANDLE);
    SIM_REQUIRE(gridDimY == 1 && gridDimZ == 1 && blockDimY == 1 && blockDimZ == 1 && !extra,
                NOT_SUPPORTED);
    SIM_REQUIRE(gridDimX > 0 && gridDimX <= INT32_MAX && blockDimX > 0, INVALID_VALUE);
    SIM_REQUIRE(blockDimX <= f->kernel->max_threads && sharedMemBytes <= f->max_shared_bytes,
                INVALID_VALUE);
    SIM_REQUIRE(kernelParams && f->kernel->parameter_size <= SIM_MAX_PARAMETERS, INVALID_VALUE);
    sim_launch launch = {f->kernel, gridDimX, blockDimX, sharedMemBytes};
    memcpy(launch.parameters, kernelParams[0], f->kernel->parameter_size);
    return sim_enqueue(hStream, run_launch, &launch, sizeof launch);
}
