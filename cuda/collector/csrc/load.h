// Finds and loads the CUPTI that fits this process.
#pragma once

#include <stdbool.h>

#include "cupti_abi.h"

// After load_cupti, an optional function that this version lacks is NULL.
extern struct cupti cupti;

struct loaded {
    void *library;   // NULL on failure
    char text[1024]; // its path, or the reason
};

// Looks only once. `driver_major` is the newest CUDA that the driver runs.
const struct loaded *load_cupti(int driver_major);
