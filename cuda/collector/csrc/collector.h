// The collector's C ABI, for a program that loads the library itself. In other
// programs the CUDA driver calls InitializeInjection, which does the same.
#pragma once

#define COLLECTOR_EXPORT __attribute__((visibility("default")))

// Starts recording this process, once in its life. `settings` is a value of
// RING_VARIABLE. Returns 1 on success; moeprobe is told the cause of a failure.
COLLECTOR_EXPORT int moeprobe_collector_start(const char *settings);

// Hands over all that remains and stops. It does not wait for the GPU, nor for more than three
// seconds, and also runs at exit.
COLLECTOR_EXPORT void moeprobe_collector_stop(void);
