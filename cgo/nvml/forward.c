// go-nvml leaves NVML's functions undefined and counts on lazy binding. Under LD_BIND_NOW or
// -z now the program would die before main, and so it would on a call that is newer than the
// driver. Defining them here, hidden from the libraries that we load, removes both hazards.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>

enum { NVML_ERROR_FUNCTION_NOT_FOUND = 13 };

// NVML's functions take and return integers and pointers, which amd64 and arm64 pass in the same
// six registers whatever their types.
typedef uintptr_t word;
typedef word nvml_function(word, word, word, word, word, word);

// go-nvml loads the driver's library with RTLD_GLOBAL.
static __attribute__((noinline)) word forward(word a, word b, word c, word d, word e, word f,
                                              const char *name) {
    nvml_function *function = (nvml_function *)dlsym(RTLD_DEFAULT, name);
    return function ? function(a, b, c, d, e, f) : NVML_ERROR_FUNCTION_NOT_FOUND;
}

#define FORWARD(name)                                                                              \
    __attribute__((visibility("hidden"))) word name(word a, word b, word c, word d, word e,        \
                                                    word f) {                                      \
        return forward(a, b, c, d, e, f, #name);                                                   \
    }

#include "symbols.h"
