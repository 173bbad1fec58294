#define _GNU_SOURCE
#include "engine.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

#include "writer.h"

struct nth_library {
    int skip;
    char path[PATH_MAX];
};

static int pick_library(struct dl_phdr_info *library, size_t size, void *data) {
    (void)size;
    struct nth_library *wanted = data;
    if (wanted->skip-- > 0)
        return 0;
    snprintf(wanted->path, sizeof wanted->path, "%s", library->dlpi_name);
    return 1;
}

static bool is_ours(void *symbol) {
    static char here;
    Dl_info ours, theirs;
    return dladdr(&here, &ours) && dladdr(symbol, &theirs) && ours.dli_fbase == theirs.dli_fbase;
}

// A library that was opened with RTLD_LOCAL, as Python opens libllama, calls our
// hooks but is hidden from RTLD_NEXT.
static void *find_in_any_library(const char *name) {
    for (int i = 0;; i++) {
        struct nth_library library = {.skip = i};
        if (!dl_iterate_phdr(pick_library, &library))
            return NULL;
        void *handle = library.path[0] ? dlopen(library.path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
        void *symbol = handle ? dlsym(handle, name) : NULL;
        if (symbol && !is_ours(symbol))
            return symbol; // the open handle keeps it loaded
        if (handle)
            dlclose(handle);
    }
}

any_function engine_function(any_function *cache, const char *name) {
    any_function function = __atomic_load_n(cache, __ATOMIC_ACQUIRE);
    if (function)
        return function;
    int saved_errno = errno;
    void *symbol = dlsym(RTLD_NEXT, name);
    if (!symbol)
        symbol = find_in_any_library(name);
    memcpy(&function, &symbol, sizeof function);
    __atomic_store_n(cache, function, __ATOMIC_RELEASE);
    errno = saved_errno;
    return function;
}

enum verdict { UNSEEN, KNOWN, FOREIGN };
static int verdict;

static bool matches_accessors(const struct abi_tensor *tensor) {
    __typeof__(&ggml_get_name) name = ENGINE(ggml_get_name);
    __typeof__(&ggml_get_data) data = ENGINE(ggml_get_data);
    __typeof__(&ggml_nelements) elements = ENGINE(ggml_nelements);
    const int64_t *ne = tensor->ne;
    // The name comes last, and comparing its address reads nothing.
    return name && data && elements && name(tensor) == tensor->name &&
           data(tensor) == tensor->data &&
           (uint64_t)elements(tensor) == (uint64_t)ne[0] * ne[1] * ne[2] * ne[3] &&
           ENGINE(ggml_backend_buffer_name) && ENGINE(ggml_backend_buffer_is_host) &&
           ENGINE(ggml_backend_tensor_get);
}

bool layout_is_known(const struct abi_tensor *tensor) {
    if (__atomic_load_n(&verdict, __ATOMIC_RELAXED) == UNSEEN) {
        bool known = matches_accessors(tensor);
        if (!known)
            ring_set_flag(RING_FOREIGN_LAYOUT);
        __atomic_store_n(&verdict, known ? KNOWN : FOREIGN, __ATOMIC_RELAXED);
    }
    return layout_was_confirmed();
}

bool layout_was_confirmed(void) {
    return __atomic_load_n(&verdict, __ATOMIC_RELAXED) == KNOWN;
}

bool layout_was_refused(void) {
    return __atomic_load_n(&verdict, __ATOMIC_RELAXED) == FOREIGN;
}
