// The writing end of ring.h.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "ring.h"

// NULL until ring_open has succeeded.
extern struct ring *ring;

// Makes the ring and sends it to the abstract socket `name`, without waiting.
bool ring_open(const char *name);
bool ring_window_is_closed(const char *name);

// False in a child forked since ring_open, which has the ring but none of CUPTI's threads.
bool ring_is_ours(void);

// Records are appended between these two, and moeprobe sees them after the second.
void ring_begin(void);
void ring_commit(void);

// Appends a record that starts with struct record, then `text` unless that is NULL.
// Returns false if the ring is full.
bool ring_append(enum record_kind kind, const void *record, size_t size, const char *text);

// Gives a name its slot, and appends its text if moeprobe lacks it. Returns false if the ring is
// full.
bool ring_name(const char *name, uint32_t *slot);

void ring_count_loss(enum ring_loss cause, uint64_t count);

// Begins and commits by itself.
__attribute__((format(printf, 2, 3))) void ring_report(enum problem problem, const char *format,
                                                       ...);
