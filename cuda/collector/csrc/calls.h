// Knows which of CUDA's API calls queue work on a device.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum call_role { CALL_OTHER, CALL_LAUNCH, CALL_GRAPH_LAUNCH };

// Learns the roles from CUPTI's names for the calls, so that new calls are covered.
void calls_learn(void);
enum call_role calls_role(int domain, uint32_t id);

// Switches the recording of those calls, and returns CUPTI's result.
int calls_switch(bool on);
