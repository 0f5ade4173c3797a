/* The mock CUPTI with what only some programs and platforms show: graph capture, batched copies and WSL's clock. */
#define cuptiSubscribe plain_subscribe
#define cuptiEnableCallback plain_enable_callback
#define cuptiGetCallbackState plain_callback_state
#define cuptiGetCallbackName plain_callback_name
#define cuptiActivityGetNextRecord plain_next_record
#include "mock_cupti.c"
#undef cuptiSubscribe
#undef cuptiEnableCallback
#undef cuptiGetCallbackState
#undef cuptiGetCallbackName
#undef cuptiActivityGetNextRecord

enum { FIRST_RARE = 100, RARE = 4, START_AT = 16, END_AT = 24, COPY_COUNT_AT = 88 };
static const char *const rare_names[RARE] = {"cuStreamBeginCapture_v2", "cuStreamEndCapture", "cuMemcpyDtoDAsync_v2",
                                             "cuGraphLaunch"};
static int rare_enabled[RARE];
static void (*subscribed)(void *, int, uint32_t, const void *);

/* What mock_copy's calls are named from now on, and what its records say. */
const char *mock_function;
uint64_t mock_copy_count;
int mock_on_wsl;

static int is_rare(uint32_t id) { return id >= FIRST_RARE && id < FIRST_RARE + RARE; }

static void call_renamed(void *user, int domain, uint32_t id, const void *call) {
  uint64_t words[9];
  memcpy(words, call, sizeof words);
  if (mock_function) words[1] = (uint64_t)mock_function;
  subscribed(user, domain, id, words);
}

int cuptiSubscribe(void **subscriber, void *given, void *user) {
  subscribed = given;
  return plain_subscribe(subscriber, call_renamed, user);
}

int cuptiEnableCallback(uint32_t on, void *subscriber, int domain, uint32_t id) {
  return is_rare(id) ? (rare_enabled[id - FIRST_RARE] = on, 0) : plain_enable_callback(on, subscriber, domain, id);
}

int cuptiGetCallbackName(int domain, uint32_t id, const char **name) {
  return is_rare(id) ? (*name = rare_names[id - FIRST_RARE], 0) : plain_callback_name(domain, id, name);
}

int cuptiGetCallbackState(uint32_t *on, void *subscriber, int domain, uint32_t id) {
  return is_rare(id) ? (*on = rare_enabled[id - FIRST_RARE], 0) : plain_callback_state(on, subscriber, domain, id);
}

static uint64_t rare_clock_ns(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

int cuptiActivityGetNextRecord(uint8_t *given, size_t valid, uint8_t **record) {
  if (plain_next_record(given, valid, record)) return 1;
  uint64_t behind = mock_on_wsl ? rare_clock_ns(CLOCK_REALTIME) - rare_clock_ns(CLOCK_MONOTONIC_RAW) : 0;
  *(uint64_t *)(*record + START_AT) -= behind;
  *(uint64_t *)(*record + END_AT) -= behind;
  *(uint64_t *)(*record + COPY_COUNT_AT) = mock_copy_count;
  return 0;
}

/* Calls one of rare_names, none of which gives a record. */
void mock_call(int which, int result) {
  static uint32_t own = 1u << 30;
  uint64_t parameters[] = {1, 2, 64}, words[9] = {0, (uint64_t)rare_names[which], (uint64_t)parameters};
  words[3] = (uint64_t)&result;
  words[8] = ++own;
  for (; words[0] < 2 && rare_enabled[which]; words[0]++) subscribed(NULL, 1, FIRST_RARE + which, words);
}
