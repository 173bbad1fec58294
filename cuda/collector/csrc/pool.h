// The buffers that CUPTI fills. They exist in advance and are zeroed on their
// return, because CUPTI asks for one in the middle of a launch.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { POOL_BUFFER_BYTES = 1 << 20 };

bool pool_open(void);

// Returns NULL if all are in use. CUPTI then drops records, and counts them.
uint8_t *pool_take(void);

// Ignores a buffer that another CUPTI client had handed out.
void pool_give_back(uint8_t *buffer);
