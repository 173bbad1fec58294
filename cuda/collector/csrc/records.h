// Turns CUPTI's records into the ring's.
#pragma once

#include <stddef.h>
#include <stdint.h>

// `clock_offset` leads from CUPTI's times to CLOCK_MONOTONIC.
void records_hand_over(uint8_t *buffer, size_t filled, int64_t clock_offset);
