// A stand-in for the NVIDIA driver. STANDIN_GPUS=0 takes its GPU away.
#include <dlfcn.h>
#include <stdlib.h>

#include "standin.h"

static void (*current_observer)(const struct activity *);

int cuInit(unsigned flags) {
    (void)flags;
    const char *gpus = getenv("STANDIN_GPUS"), *path = getenv("CUDA_INJECTION64_PATH");
    if (gpus && atoi(gpus) == 0)
        return 100;
    void *tool = path ? dlopen(path, RTLD_NOW) : NULL;
    int (*initialize)(void) = tool ? (int (*)(void))dlsym(tool, "InitializeInjection") : NULL;
    return !path || (initialize && initialize() == 1) ? 0 : 999;
}

int cuDeviceGetCount(int *count) {
    *count = 1;
    return 0;
}

int cuDriverGetVersion(int *version) {
    *version = STANDIN_MAJOR * 1000;
    return 0;
}

void standin_observe(void (*observer)(const struct activity *)) {
    current_observer = observer;
}

void standin_submit(const struct activity *activity) {
    if (current_observer)
        current_observer(activity);
}
