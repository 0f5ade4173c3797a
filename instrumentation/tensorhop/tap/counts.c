/* Each model's exact counts and histograms. */
#include "tap.h"

enum { OTHER_MODEL = 0, NAME_SLOTS = 4 * MODELS, MAX_UNKNOWN_NAMES = 64, SLOW_FACTOR = 3 };
#define SLOW_MARGIN_NS 1000000

static u64 usual_ns[MODELS], unknown_names, name_hashes[NAME_SLOTS], numbers[NAME_SLOTS];

static u64 add_model(text name) {
  u64 number = ADD(shared->model_count, 1);
  if (number >= MODELS) return OTHER_MODEL;
  memcpy(shared->models[number].name, name, strnlen(name, NAME_BYTES - 1));
  SET(shared->models[number].named, 1);
  return number;
}

/* Clients can ask for any name, and those of models that are not loaded must not use the table up. Two threads that
 * race may give one name two numbers, which the collector adds up. */
u64 model_number(text name, int is_loaded) {
  u64 hash = hash_text(0, name);
  int slot = slot_find(name_hashes, NAME_SLOTS, hash);
  u64 known = slot < 0 ? 0 : GET(numbers[slot]);
  if (known) return known;
  if (GET(shared->model_count) >= MODELS || (!is_loaded && ADD(unknown_names, 1) >= MAX_UNKNOWN_NAMES))
    return OTHER_MODEL;
  u64 number = add_model(name);
  if (slot < 0 && (slot = slot_claim(name_hashes, NAME_SLOTS, hash)) >= 0) SET(numbers[slot], number);
  return number;
}

void counts_start(void) {
  double end = 1000;
  for (int i = 0; i < BUCKETS; i++, end *= 1.0797751623277096) shared->bucket_ends[i] = end + 1e-3;
  add_model("other");
}

void count_call(u64 caller, u64 callee) {
  u64 edge = caller * MODELS + callee + 1;
  for (u64 i = 0; i < CALL_EDGES; i++) {
    u64 *entry = &shared->calls[(edge * 40503 + i) % CALL_EDGES], found = GET(*entry);
    if (!found && SWAP(*entry, found, edge << CALL_COUNT_BITS | 1)) return;
    if (found >> CALL_COUNT_BITS == edge) return (void)ADD(*entry, 1);
  }
}

static void count_duration(struct model *model, enum histogram histogram, u64 from_ns, u64 to_ns) {
  const u64 *ends = shared->bucket_ends;
  u64 duration = to_ns > from_ns ? to_ns - from_ns : 0;
  int low = 0, high = BUCKETS - 1;
  while (low < high) {
    int middle = (low + high) / 2;
    if (duration <= ends[middle]) high = middle;
    else low = middle + 1;
  }
  u64 start = low ? ends[low - 1] : 0, width = ends[low] - start;
  u64 steps = duration >= ends[low] ? BUCKET_STEPS : ((duration - start) * BUCKET_STEPS + width / 2) / width;
  ADD(model->histograms[histogram][low], (u64)1 << BUCKET_COUNT_SHIFT | steps);
}

/* Steps towards the median, so that one very slow request does not hide the next. */
static int is_slow(u64 model, u64 duration) {
  u64 usual = GET(usual_ns[model]) ?: duration;
  SET(usual_ns[model], duration > usual ? usual + usual / 20 + 1 : usual - usual / 20);
  return duration > SLOW_FACTOR * usual && duration > usual + SLOW_MARGIN_NS;
}

void count_sequence(struct node *node, void *request) {
  u32 flags = 0;
  succeeded(BACKEND(RequestFlags)(request, &flags));
  if (flags & SEQUENCE_START) ADD(shared->models[node->model].sequence_starts, 1);
  if (flags & SEQUENCE_END) ADD(shared->models[node->model].sequence_ends, 1);
}

/* Returns whether it was slow. */
int count_request(struct node *node) {
  struct model *model = &shared->models[node->model];
  u64 flags = GET(node->flags);
  u64 arrived = node->arrived_ns, started = GET(node->started_ns), ended = GET(node->ended_ns);
  int from_client = !(flags & (STEP | CALLED)), timed = !(flags & (TURNED_AWAY | UNSEEN_RESPONSES));
  if (timed) {
    count_duration(model, LATENCY, arrived, ended);
    if (from_client) count_duration(model, CLIENT_LATENCY, arrived - node->parse_ns, ended + GET(node->encode_ns));
    if (flags & EXECUTED) count_duration(model, QUEUE, arrived, started);
    if (flags & (EXECUTED | HAS_STEPS)) count_duration(model, COMPUTE, started ?: arrived, ended);
    if (flags & STREAMED) count_duration(model, FIRST_RESPONSE, arrived, GET(node->first_response_ns));
  }
  if (flags & FAILED) ADD(model->errors, 1);
  if ((flags & (FAILED | EXECUTED | HAS_STEPS | CANCELLED)) == FAILED) ADD(model->refused, 1);
  if (flags & CANCELLED) ADD(model->cancelled, 1);
  if (from_client) ADD(model->from_clients, 1);
  if (from_client && flags & FAILED) ADD(model->client_errors, 1);
  ADD(model->requests, 1); /* last, since the collector reads a model when this has changed */
  return timed && ended > arrived && is_slow(node->model, ended - arrived);
}
