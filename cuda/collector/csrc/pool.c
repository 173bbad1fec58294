#define _GNU_SOURCE
#include "pool.h"

#include <string.h>
#include <sys/mman.h>

// The lowest free buffer goes first, so most never take memory.
enum { BUFFERS = 64, TOUCHED_AT_START = 4 };

static uint8_t *buffers;
static uint64_t unused = UINT64_MAX; // a bit for each

bool pool_open(void) {
    void *memory = mmap(NULL, (size_t)BUFFERS * POOL_BUFFER_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return false;
    buffers = memset(memory, 0, (size_t)TOUCHED_AT_START * POOL_BUFFER_BYTES);
    return true;
}

uint8_t *pool_take(void) {
    uint64_t before = __atomic_load_n(&unused, __ATOMIC_RELAXED);
    while (before && !__atomic_compare_exchange_n(&unused, &before, before & (before - 1), true,
                                                  __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
        ;
    return before ? buffers + (size_t)__builtin_ctzll(before) * POOL_BUFFER_BYTES : NULL;
}

void pool_give_back(uint8_t *buffer) {
    uintptr_t index = ((uintptr_t)buffer - (uintptr_t)buffers) / POOL_BUFFER_BYTES;
    if (index >= BUFFERS)
        return;
    memset(buffer, 0, POOL_BUFFER_BYTES);
    __atomic_fetch_or(&unused, 1ULL << index, __ATOMIC_RELEASE);
}

uint64_t pool_lent(void) {
    return ~__atomic_load_n(&unused, __ATOMIC_ACQUIRE);
}

bool pool_any_written(uint64_t lent) {
    for (; lent; lent &= lent - 1) {
        void *kind = buffers + (size_t)__builtin_ctzll(lent) * POOL_BUFFER_BYTES;
        if (__atomic_load_n((uint32_t *)kind, __ATOMIC_RELAXED))
            return true;
    }
    return false;
}
