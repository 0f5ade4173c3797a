/* The memory that the tap shares with its collector. shared.py mirrors it, so every number is one 64-bit word. */
#ifndef TENSORHOP_SHARED_H
#define TENSORHOP_SHARED_H

#include "triton.h"

#define MAGIC 0x33504154u /* "TAP3"; the digit is the layout's version */
#define LOG_BYTES (16u << 20)
enum { NAME_BYTES = 256, TEXT_BYTES = 512, MAX_WORDS = 80, MAX_RECORD_BYTES = 2048, MAX_OUTPUTS = 4000 };
enum { MODELS = 2048, CALL_EDGES = 8192, CALL_COUNT_BITS = 40, NODES = 32768, NOTICES = 65536 };
/* As the service's: 30 in a decade. The first ends at 1 µs, and the last takes all from 1,000 s up. */
enum { BUCKETS = 272, BUCKET_COUNT_SHIFT = 40, BUCKET_STEPS = 65535 };
enum { LEVEL_COUNT_BITS = 16, LOAD_LINES = 256, LOAD_LINE_BYTES = 1024 };
enum histogram { LATENCY, CLIENT_LATENCY, QUEUE, COMPUTE, FIRST_RESPONSE, HISTOGRAMS };

struct model {
  u64 named;
  char name[NAME_BYTES];
  u64 loaded, busy, blocked, clients; /* levels of its instances and of its clients' requests; see occupancy.c */
  u64 most_clients, first_ns;         /* since the collector last looked: the second is of the first arrival */
  u64 last_ns;                        /* the end of its latest request */
  u64 requests, errors, refused, cancelled, from_clients, client_errors, sequence_starts, sequence_ends;
  /* Count and sum are one word, so that they are never read apart. The sum is of steps from the bucket's start. */
  u64 histograms[HISTOGRAMS][BUCKETS];
};

enum node_flag {
  STEP = 1 << 0,
  FROM_FRONTEND = 1 << 1,
  PARENT_GUESSED = 1 << 2, /* the first of a batch, any of whose requests may have called */
  CALLED = 1 << 3,         /* by a model, even if its request is not known */
  BY_CALLBACK = 1 << 4,    /* its responses are seen where its caller gets them */
  EXECUTED = 1 << 5,
  HAS_STEPS = 1 << 6,
  RELEASED = 1 << 7,
  ANSWERED = 1 << 8,
  FAILED = 1 << 9,
  CANCELLED = 1 << 10,   /* by its client: with FAILED if nothing had been answered by then */
  TURNED_AWAY = 1 << 11, /* it never reached a queue */
  CACHED = 1 << 12,
  STREAMED = 1 << 13,
  UNSEEN_RESPONSES = 1 << 14,
  KEEP = 1 << 15, /* on a root: the tree is reported, sampled or not */
  FOR_MIXIN = 1 << 16, /* on a root: a mixin has begun to record it */
  HAS_CONTEXT = 1 << 17,
  MIXIN_RECORDS = 1 << 18,
  LOST_FACTORY = 1 << 19, /* a response factory of its own does not lead to it */
  NAMES_OUTPUTS = 1 << 20,
  REPORTED = 1 << 21, /* on a root: its tree was reported before all of it had ended */
};

/* One request in one model, from its arrival until it and all that it began have ended. */
struct node {
  u64 holds, id, flags, model, caller;
  u64 parent, root; /* indexes of nodes; a root is its own parent */
  u64 weight;       /* in millionths; 0 unless it is sampled */
  u64 arrived_ns, started_ns, input_end_ns, output_start_ns, first_response_ns, active_ns, ended_ns;
  u64 responses, outputs, executions, factories, instance, thread;
  u64 parse_ns, encode_ns; /* the frontend's time before its arrival, and after its end */
  u64 blocks;              /* the number of the instance that called it, or 0 */
  u64 chain; /* on a root: the position of the tree's latest record */
};

enum record_kind { BEGAN, INPUT, EXECUTION, RETURNED, REQUESTED, OUTPUT, BUFFER, RESPONSE, FAILURE, ENDED, LOOK };

/* Words and then text follow. */
struct record {
  u64 position, previous, node, at_ns;
  uint16_t kind, words;
  u32 text_bytes;
};

struct load_line {
  u64 number; /* from 1; 0 while it is being written */
  char text[LOAD_LINE_BYTES];
};

struct shared {
  u64 magic, on, salt, collectors;
  u64 sample; /* the server's setting, once its first collector has read it */
  u64 looks;  /* whether the values of sampled tensors are looked at; from the collector too */
  u64 log_written, notices_written, notices_read;
  u64 untracked, over_limit, ring_full;
  u64 model_count, load_lines_written;
  char reason[NAME_BYTES]; /* why it is not on */
  struct load_line load_lines[LOAD_LINES];
  u64 bucket_ends[BUCKETS];
  u64 calls[CALL_EDGES];  /* an edge's number, above its count */
  /* Each model's own setting, or 0; its clients' requests so far; and from the collector, common/auto_rate.py's rate. */
  u64 own_samples[MODELS], draws[MODELS], all_until[MODELS], halvings[MODELS];
  u64 notices[NOTICES];   /* the chains of trees to report */
  u64 node_ids[NODES];
  struct node nodes[NODES];
  /* Every request's records go here, since it is known only at its end whether they are wanted. The oldest are
   * overwritten. A record that would wrap around runs on into the extra room. */
  unsigned char log[LOG_BYTES + MAX_RECORD_BYTES];
  struct model models[MODELS];
};

#endif
