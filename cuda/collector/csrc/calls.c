#include "calls.h"

#include <string.h>

#include "load.h"

// CUDA 13.1 numbers its calls up to about 850.
enum { MAX_CALLS = 2048 };

static uint8_t roles[ABI_DOMAIN_RUNTIME + 1][MAX_CALLS];

static enum call_role role_of(const char *name) {
    static const struct {
        const char *verb;
        enum call_role role;
    } verbs[] = {
        {"GraphLaunch", CALL_GRAPH_LAUNCH},
        {"LaunchHostFunc", CALL_OTHER},
        {"Launch", CALL_LAUNCH},
        {"Memcpy", CALL_LAUNCH},
        {"Memset", CALL_LAUNCH},
    };
    name += strspn(name, "_cuda");
    for (size_t i = 0; i < sizeof verbs / sizeof *verbs; i++)
        if (strncmp(name, verbs[i].verb, strlen(verbs[i].verb)) == 0)
            return verbs[i].role;
    return CALL_OTHER;
}

void calls_learn(void) {
    for (int domain = ABI_DOMAIN_DRIVER; domain <= ABI_DOMAIN_RUNTIME; domain++) {
        for (uint32_t id = 1; id < MAX_CALLS && cupti.GetCallbackName; id++) {
            const char *name = NULL;
            if (cupti.GetCallbackName(domain, id, &name) == ABI_SUCCESS && name)
                roles[domain][id] = role_of(name);
        }
    }
    // The commonest are known by number, should CUPTI give no names.
    roles[ABI_DOMAIN_RUNTIME][ABI_RUNTIME_LAUNCH] =
        roles[ABI_DOMAIN_RUNTIME][ABI_RUNTIME_LAUNCH_EX] = CALL_LAUNCH;
    roles[ABI_DOMAIN_DRIVER][ABI_DRIVER_LAUNCH] = roles[ABI_DOMAIN_DRIVER][ABI_DRIVER_LAUNCH_EX] =
        CALL_LAUNCH;
    roles[ABI_DOMAIN_RUNTIME][ABI_RUNTIME_GRAPH_LAUNCH] = CALL_GRAPH_LAUNCH;
    roles[ABI_DOMAIN_DRIVER][ABI_DRIVER_GRAPH_LAUNCH] = CALL_GRAPH_LAUNCH;
}

enum call_role calls_role(int domain, uint32_t id) {
    return id < MAX_CALLS ? roles[domain][id] : CALL_OTHER;
}

// Recording single calls spares an engine the cost of all its others. Older
// versions can only record a whole API.
static int switch_domain(int domain, int kind, int (*select)(uint32_t, uint8_t), bool on) {
    static bool whole[ABI_DOMAIN_RUNTIME + 1];
    bool selected = false;
    for (uint32_t id = 1; id < MAX_CALLS && select && !whole[domain]; id++)
        if (roles[domain][id] != CALL_OTHER && select(id, on) == ABI_SUCCESS)
            selected = true;
    if (selected)
        return ABI_SUCCESS;
    whole[domain] = true;
    return on ? cupti.ActivityEnable(kind) : cupti.ActivityDisable(kind);
}

int calls_switch(bool on) {
    int driver =
        switch_domain(ABI_DOMAIN_DRIVER, ABI_KIND_DRIVER, cupti.ActivityEnableDriverApi, on);
    int runtime =
        switch_domain(ABI_DOMAIN_RUNTIME, ABI_KIND_RUNTIME, cupti.ActivityEnableRuntimeApi, on);
    return driver != ABI_SUCCESS ? driver : runtime;
}
