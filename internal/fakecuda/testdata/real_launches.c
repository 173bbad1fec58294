// Launches an empty kernel LAUNCHES times on a real GPU, with nothing but the
// driver. It fails if the driver is older than the CUDA that its argument names.
#include <dlfcn.h>
#include <stdlib.h>

#define CALL(name, types, ...)                                                                     \
    if (((int(*) types)dlsym(driver, #name))(__VA_ARGS__) != 0)                                    \
    return 1

static const char ptx[] =
    ".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry empty() { ret; }\n";

int main(int argc, char **argv) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY), *context, *module, *kernel;
    int version, device;
    if (!driver || argc != 2)
        return 1;
    CALL(cuInit, (unsigned), 0);
    CALL(cuDriverGetVersion, (int *), &version);
    CALL(cuDeviceGet, (int *, int), &device, 0);
    CALL(cuDevicePrimaryCtxRetain, (void **, int), &context, device);
    CALL(cuCtxSetCurrent, (void *), context);
    CALL(cuModuleLoadData, (void **, const void *), &module, ptx);
    CALL(cuModuleGetFunction, (void **, void *, const char *), &kernel, module, "empty");
    for (int i = 0; i < LAUNCHES; i++)
        CALL(cuLaunchKernel, (void *, int, int, int, int, int, int, int, void *, void *, void *),
             kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
    CALL(cuStreamSynchronize, (void *), NULL);
    return version < 1000 * atoi(argv[1]);
}
