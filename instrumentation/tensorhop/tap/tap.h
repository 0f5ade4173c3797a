/* What the tap's source files share.
 *
 * On a request's way nothing here allocates or does I/O, the only lock is the request's own in releases.c, and whether
 * Triton gets its calls and callbacks never depends on our tables.
 */
#ifndef TENSORHOP_TAP_H
#define TENSORHOP_TAP_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "shared.h"

#include <limits.h>
#include <pthread.h>
#include <string.h>

/* So that the compiler, too, knows that these are our own, and reaches them directly. */
#pragma GCC visibility push(hidden)

#define EXPORT __attribute__((visibility("default")))
#define GET(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define SET(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define ADD(place, amount) __atomic_fetch_add(&(place), amount, __ATOMIC_ACQ_REL)
#define MARK(node, bits) __atomic_fetch_or(&(node)->flags, bits, __ATOMIC_ACQ_REL)
#define HAS(node, bits) (GET((node)->flags) & (bits))
#define SWAP(place, old, new) __atomic_compare_exchange_n(&(place), &(old), new, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)
#define WORDS(...) (u64[]){__VA_ARGS__}, sizeof((u64[]){__VA_ARGS__}) / sizeof(u64)
#define EIGHT(X, high) X(high##0) X(high##1) X(high##2) X(high##3) X(high##4) X(high##5) X(high##6) X(high##7)

#define CONTEXT_KEY "tensorhop_context"
#define WEIGHT_ONE 1000000
#define NO_MODEL UINT64_MAX

/* start.c */
extern struct shared *shared;
extern int tap_on, tap_began;
static inline int is_on(void) { return GET(tap_on); }
/* Requests that it has begun to follow must be seen out. If it never was on, no call of its own is safe. */
static inline int was_on(void) { return GET(tap_began); }
void turn_off(text reason, text detail);
u64 now_ns(void);

/* symbols.c */
void find_frontend(const void *code);
int is_in_frontend(const void *code);
int redirect_in_core(text name, void *ours);
int redirect_in_frontend(text name, void *ours);
int redirect_in_event_loop(text name, void *ours);

/* collector.c */
int collector_start(int memory_file);
void collector_serve(void *server);
void collector_await(void);

/* tables.c: a key is never 0, and -1 is "none" */
int slot_claim(u64 *keys, u32 size, u64 key);
int slot_find(u64 *keys, u32 size, u64 key);
void slot_free(u64 *keys, int slot);
u32 slots_in_use(u32 size);
u64 hash_text(u64 hash, text value);
int bind_pointer(const void *pointer, struct node *node);
struct node *bound_node(const void *pointer);
struct node *unbind_pointer(const void *pointer);
void forget_dead_pointers(void);

/* counts.c */
void counts_start(void);
u64 model_number(text name, int is_loaded);
void count_call(u64 caller, u64 callee);
void count_sequence(struct node *node, void *request);
int count_request(struct node *node);

/* sampling.c */
u64 draw_weight(u64 model);

/* log.c */
u64 log_write(struct node *node, enum record_kind kind, u64 at_ns, const u64 *words, size_t count, text value);
u64 log_tensor(struct node *node, enum record_kind kind, u64 at_ns, const u64 *words, size_t count, text name,
               const int64_t *shape, u64 rank);
void log_began(struct node *node, u64 version, u64 call_id, text request_id);
void log_inputs(struct node *node, void *request, u64 at_ns);
void log_report(struct node *root);

/* log_looks.c: only for a sampled request */
void look_at_input(struct node *node, void *input, u32 number, u32 count);
void look_at_outputs(struct node *node, void *response, u32 count);

/* nodes.c: whoever is given a node holds it, and must drop it */
struct node *node_begin(u64 id, u64 model, struct node *parent, u64 caller, u64 flags, u64 now);
struct node *node_find(u64 id);
void node_drop(struct node *node);
void node_keep(struct node *node, u64 more_flags);
void node_fail(struct node *node, text message, u64 more_flags);
void node_fail_with(struct node *node, error failure, u64 more_flags);
void node_cancel(struct node *node);
void node_responded(struct node *node, int has_outputs, u32 flags, u64 now);
void node_reached(struct node *node, u64 stage);
void end_abandoned_nodes(void);
static inline struct node *root_of(struct node *node) { return &shared->nodes[node->root]; }

/* traces.c */
struct submission {
  void *request, *trace;
  struct node *node;
  u64 call_id;
  int began, trace_released;
};
extern __thread struct submission *submitting;
void *own_trace(void);
int users_traces_are_shared(void);
u64 trace_id_of_request(void *request);
struct node *node_of_request(void *request);

/* releases.c: `node` may be NULL, and so may the gate */
pthread_mutex_t *gate_enter(struct node *node);
void gate_leave(pthread_mutex_t *gate);

/* instances.c */
enum { LED = 1, LED_STREAMING };
struct instance {
  u64 model, kind, device, led;
  u64 executing, batch_size; /* the id of the first request of the batch that is running */
  u64 open, open_ids;        /* how many are unanswered, and their ids combined by exclusive or */
  u64 unnamed;               /* the id of the stream, if any, whose mixin was not told it */
  u64 batches, tells_apart;  /* the second: it has made a call for one request of a batch */
  u64 idle_since_ns, allocator;
  u64 activity; /* EXECUTING, plus CALLING for each call that it has open */
  text name;
};
extern __thread struct instance *executing_instance;
struct awaited_lead {
  struct instance *instance; /* NULL if the tap is not on */
  text model;
  u64 version;
  struct awaited_lead *next;
};
void instance_open(void *handle, struct awaited_lead *lead);
void instance_opened(struct awaited_lead *lead);
void instance_close(void *handle);
struct instance *instance_of(void *handle);
struct instance *instance_numbered(u64 number);
struct instance *instance_of_allocator(void *allocator);
int instance_needs_names(struct instance *instance, u32 count);
void instance_take(struct instance *instance, struct node *node);
void instance_let_go(struct node *node);
struct node *instance_caller(struct instance *instance, u64 *flags);

/* occupancy.c */
enum { EXECUTING = 1, CALLING = 2 };
void occupancy_load(struct instance *instance, int change);
void occupancy_change(struct instance *instance, int change, u64 now);
void occupancy_begin(struct node *node, struct node *parent);
void occupancy_end(struct node *node);

/* loads.c */
void watch_loads(void);

/* leads.c */
int leads_start(void);
void leads_read(void);
void leads_await(struct awaited_lead *lead);
void leads_stop_awaiting(struct awaited_lead *lead);

/* probe.c */
void probe_start(void);
void probe_count_sampled(int change);

/* backends.c */
void *backend_symbol(void *library, text name);

/* context.c */
struct context {
  u64 parent_id, call_id;
  int recorded;
};
int context_read(text key, text value, struct context *context);

/* http_methods.c */
void watch_http_methods(void);
int is_serving_a_post(void);

/* regions.c */
void watch_client_regions(void);
int is_in_client_region(const void *address);

#pragma GCC visibility pop
#endif
