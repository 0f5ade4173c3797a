/* What the probe's source files share. */
#ifndef TENSORHOP_PROBE_H
#define TENSORHOP_PROBE_H

#include "ring.h"

#include <limits.h>

#define EXPORT __attribute__((visibility("default")))

enum state { STATE_IDLE, STATE_ON, STATE_NO_CUPTI, STATE_TAKEN, STATE_FAILED, STATE_DISPLACED, STATE_STOPPED };
enum direction { H2D, D2H, D2D, P2P };
enum memory { PAGEABLE, PINNED, UNKNOWN_MEMORY };
/* How a call's copy gets into the ring: not at all, from CUPTI's record of it, or from the call alone. */
enum treatment { IGNORED, TIMED, UNTIMED };

void calls_enter(uint32_t correlation, const char *function, const void *parameters, enum treatment treatment);
/* Returns whether this was an untimed copy, which it then describes. That stays pending until calls_settle. */
int calls_exit(uint32_t correlation, const char *function, const void *parameters, int failed, struct copy *copy);
void calls_settle(uint32_t correlation);
/* Returns whether the record of this call is wanted. `batch` is set if the call asked for a batch of copies. */
int calls_take(uint32_t correlation, struct copy *copy, int *batch);
int calls_are_being_captured(void);
/* Before the first call. */
void calls_need_no_hashes(void);
void calls_capture_began(void);
void calls_capture_ended(void);
uint64_t calls_oldest_pending(uint64_t now, unsigned *expired);
uint64_t now_ns(void);
int in_stub(void);

/* timing.c */
enum treatment timing_treatment(const char *function, const void *context);
int timing_named_direction(const char *function);
void timing_missed_a_copy(void);
int timing_take_missed(void);
int timing_can_wait(int injected_into_stub);
int timing_is_due(void);
int timing_is_on(void);
void timing_began(void);

/* switches.c. A value that is not understood allows nothing. */
int switches_allow_tensorhop(void);
int switches_allow_probe(void);

/* Whether `receive` will be called, without the GIL, when Python's main thread next runs. */
int python_path_soon(void (*receive)(const char *python_path));

/* 0 when it is not known. */
uint16_t frames_stack_number(void);

EXPORT uint64_t tensorhop_probe_fingerprint(uint64_t address, uint64_t bytes);

#endif
