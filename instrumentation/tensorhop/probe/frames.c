/* Numbers the Python stack that is asking for a copy, and describes each new one for the collector.
 *
 * Taking the GIL inside a CUDA call can deadlock, so this reads the calling thread's own frames without it, as
 * faulthandler does. They cannot change while the thread is in here, and the functions used only read. frames.py
 * supplies the offsets, after checking them against the running interpreter.
 */
#include "probe.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/types.h>

enum { MAX_PATH_LENGTH = 512, MAX_DEPTH = 128, NUMBERS = 32768, SEARCH = 32 };
#define AT(type, base, offset) (*(type *)((char *)(base) + (offset)))

static struct layout {
  int64_t thread_frame, cframe_frame, back, code, instruction, bytecode, instruction_size, filename;
} layout;
static int enabled;

/* A description begins with its number and the words that follow. A file's are characters, and a stack's are frames. */
enum kind { FILE_NAME, STACK };
struct heading {
  int32_t kind, number, words;
};
/* source/positions.py's Frame, with a number for its file. */
struct frame {
  int32_t file, line, end_line, column, end_column, first_line, offset;
};
struct place {
  void *code;
  int offset;
};

/* Of all that has been described. An index, plus one, is its number. */
static uint64_t hashes[NUMBERS];
static pthread_mutex_t describing = PTHREAD_MUTEX_INITIALIZER;

static void *(*this_thread)(void);
static int (*line_of)(void *code, int offset);
static int (*position_of)(void *code, int offset, int *line, int *column, int *end_line, int *end_column);
static ssize_t (*text_length)(void *text);
static void *(*copy_text)(void *text, uint32_t *into, ssize_t size, int terminate);
static void *code_type;

/* A null layout turns this off. */
EXPORT int tensorhop_probe_set_frames(const struct layout *given) {
  __atomic_store_n(&enabled, 0, __ATOMIC_SEQ_CST);
  if (!given) return 0;
  this_thread = dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
  line_of = dlsym(RTLD_DEFAULT, "PyCode_Addr2Line");
  position_of = dlsym(RTLD_DEFAULT, "PyCode_Addr2Location"); /* from Python 3.11 */
  text_length = dlsym(RTLD_DEFAULT, "PyUnicode_GetLength");
  copy_text = dlsym(RTLD_DEFAULT, "PyUnicode_AsUCS4");
  code_type = dlsym(RTLD_DEFAULT, "PyCode_Type");
  if (!this_thread || !line_of || !text_length || !copy_text || !code_type) return 0;
  layout = *given;
  __atomic_store_n(&enabled, 1, __ATOMIC_SEQ_CST);
  return 1;
}

/* Innermost first. Returns how many. */
static int walk(struct place *places) {
  void *thread = __atomic_load_n(&enabled, __ATOMIC_SEQ_CST) ? this_thread() : NULL;
  void *frame = thread ? AT(void *, thread, layout.thread_frame) : NULL;
  if (frame && layout.cframe_frame >= 0) frame = AT(void *, frame, layout.cframe_frame);
  int depth = 0;
  for (int walked = 0; frame && walked < MAX_DEPTH; walked++, frame = AT(void *, frame, layout.back)) {
    void *code = AT(void *, frame, layout.code);
    if (!code || AT(void *, code, sizeof(ssize_t)) != code_type) continue;
    int offset = layout.bytecode ? AT(char *, frame, layout.instruction) - ((char *)code + layout.bytecode)
                                 : AT(int, frame, layout.instruction) * layout.instruction_size;
    places[depth++] = (struct place){code, offset};
  }
  return depth;
}

static uint64_t mixed(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9E3779B97F4A7C15ull;
  return hash ^ hash >> 32;
}

/* The hash's own slot, or else the one that it would get. NULL if there is none. */
static uint64_t *slot_of(uint64_t hash) {
  for (int i = 0; i < SEARCH; i++) {
    uint64_t *slot = &hashes[(hash + i) % NUMBERS], held = __atomic_load_n(slot, __ATOMIC_ACQUIRE);
    if (!held || held == hash) return slot;
  }
  return NULL;
}

/* `heading` is followed by its words. Returns its number, or 0 if there is no room. */
static int describe(uint64_t hash, struct heading *heading) {
  uint64_t *slot = slot_of(hash);
  if (!slot) return 0;
  heading->number = slot - hashes + 1;
  if (!*slot && !ring_describe(heading, sizeof *heading + heading->words * sizeof(int32_t))) return 0;
  __atomic_store_n(slot, hash, __ATOMIC_RELEASE);
  return heading->number;
}

static int describe_file(void *name) {
  struct {
    struct heading heading;
    uint32_t text[MAX_PATH_LENGTH];
  } file;
  ssize_t length = text_length(name);
  if (length >= MAX_PATH_LENGTH || !copy_text(name, file.text, MAX_PATH_LENGTH, 1)) return 0;
  uint64_t hash = FILE_NAME;
  for (ssize_t i = 0; i < length; i++) hash = mixed(hash, file.text[i]);
  file.heading = (struct heading){FILE_NAME, 0, length};
  return describe(hash | 1, &file.heading);
}

static struct frame position(struct place place) {
  struct frame at = {0};
  if (position_of)
    position_of(place.code, place.offset, &at.line, &at.column, &at.end_line, &at.end_column);
  else
    at = (struct frame){.line = line_of(place.code, place.offset), .first_line = line_of(place.code, -1), .offset = place.offset};
  return at;
}

static int describe_stack(uint64_t hash, const struct place *places, int depth) {
  static struct {
    struct heading heading;
    struct frame frames[MAX_DEPTH];
  } stack;
  pthread_mutex_lock(&describing);
  for (int i = 0; i < depth; i++) {
    stack.frames[i] = position(places[i]);
    stack.frames[i].file = describe_file(AT(void *, places[i].code, layout.filename));
  }
  stack.heading = (struct heading){STACK, 0, depth * sizeof(struct frame) / sizeof(int32_t)};
  int number = describe(hash, &stack.heading);
  pthread_mutex_unlock(&describing);
  return number;
}

uint16_t frames_stack_number(void) {
  struct place places[MAX_DEPTH];
  int depth = walk(places);
  uint64_t hash = STACK;
  for (int i = 0; i < depth; i++) {
    uintptr_t file = (uintptr_t)AT(void *, places[i].code, layout.filename);
    hash = mixed(mixed(hash, (uintptr_t)places[i].code), file + places[i].offset);
  }
  uint64_t *slot = depth ? slot_of(hash |= 1) : NULL;
  if (!slot) return 0;
  return __atomic_load_n(slot, __ATOMIC_ACQUIRE) == hash ? slot - hashes + 1 : describe_stack(hash, places, depth);
}

/* For frames.py, to see that the layout is right. */
EXPORT int tensorhop_probe_line(void) {
  struct place places[MAX_DEPTH];
  return walk(places) ? position(places[0]).line : 0;
}
