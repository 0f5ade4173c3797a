/* Finds the lines of the user's Python code that are asking for a copy, and the library that makes it.
 *
 * Taking the GIL inside a CUDA call can deadlock, so this reads the calling thread's own frames without it, as
 * faulthandler does. They cannot change while the thread is in here, and the functions used only read. frames.py
 * supplies the offsets, after checking them against the running interpreter.
 */
#include "probe.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <wchar.h>

#define MAX_PATH_LENGTH 512
#define MAX_FILES 256
#define MAX_DEPTH 128
#define MAX_FRAMES 16
#define MAX_STACKS 4096
#define SEARCH 32
#define AT(type, base, offset) (*(type *)((char *)(base) + (offset)))

static struct layout {
  int64_t thread_frame, cframe_frame, back, code, instruction, bytecode, instruction_size, filename;
} layout;
static int enabled;
static wchar_t root[MAX_PATH_LENGTH];
static wchar_t *files[MAX_FILES];

/* The user's frames, innermost first. Each is code/positions.py's Frame, with a number for its file. */
static struct stack {
  int depth, library;
  struct frame {
    int file, line, end_line, column, end_column, first_line, offset;
  } frames[MAX_FRAMES];
} *stacks[MAX_STACKS];

static void *(*this_thread)(void);
static int (*line_of)(void *code, int offset);
static int (*position_of)(void *code, int offset, int *line, int *column, int *end_line, int *end_column);
static ssize_t (*text_length)(void *text);
static wchar_t *(*copy_text)(void *text, wchar_t *into, ssize_t size, int terminate);
static void *code_type;

/* `repository` is the folder whose files are the user's. A null layout turns the search off. */
EXPORT int tensorhop_probe_set_frames(const struct layout *given, const wchar_t *repository) {
  __atomic_store_n(&enabled, 0, __ATOMIC_SEQ_CST);
  if (!given || wcslen(repository) >= MAX_PATH_LENGTH) return 0;
  this_thread = dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
  line_of = dlsym(RTLD_DEFAULT, "PyCode_Addr2Line");
  position_of = dlsym(RTLD_DEFAULT, "PyCode_Addr2Location"); /* from Python 3.11 */
  text_length = dlsym(RTLD_DEFAULT, "PyUnicode_GetLength");
  copy_text = dlsym(RTLD_DEFAULT, "PyUnicode_AsUCS4");
  code_type = dlsym(RTLD_DEFAULT, "PyCode_Type");
  if (!this_thread || !line_of || !text_length || !copy_text || !code_type) return 0;
  layout = *given;
  wcscpy(root, repository);
  __atomic_store_n(&enabled, 1, __ATOMIC_SEQ_CST);
  return 1;
}

EXPORT const wchar_t *tensorhop_probe_file(uint16_t file) { return file < MAX_FILES ? files[file] : NULL; }

static uint16_t number_of(const wchar_t *path) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  uint16_t file = 1;
  pthread_mutex_lock(&lock);
  while (file < MAX_FILES && files[file] && wcscmp(files[file], path)) file++;
  if (file < MAX_FILES && !files[file]) files[file] = wcsdup(path);
  pthread_mutex_unlock(&lock);
  return file < MAX_FILES ? file : 0;
}

static int instruction_offset(void *frame, void *code) {
  if (layout.bytecode) return AT(char *, frame, layout.instruction) - ((char *)code + layout.bytecode);
  return AT(int, frame, layout.instruction) * layout.instruction_size;
}

EXPORT const struct stack *tensorhop_probe_stack(uint32_t number) {
  return number && number <= MAX_STACKS ? stacks[number - 1] : NULL;
}

/* Each is stored once, and never freed. 0 when there is no room. */
static uint32_t number_of_stack(const struct stack *stack) {
  size_t size = offsetof(struct stack, frames) + stack->depth * sizeof(struct frame);
  uint32_t hash = 0;
  for (size_t i = 0; i < size / sizeof(int); i++) hash = (hash ^ ((const int *)stack)[i]) * 0x01000193u + (hash >> 15);
  for (uint32_t i = 0; i < SEARCH; i++) {
    uint32_t slot = (hash + i) % MAX_STACKS;
    struct stack *stored = __atomic_load_n(&stacks[slot], __ATOMIC_ACQUIRE);
    if (!stored) {
      if (!(stored = malloc(size))) return 0;
      if (!__sync_bool_compare_and_swap(&stacks[slot], NULL, memcpy(stored, stack, size))) free(stored);
      stored = stacks[slot];
    }
    if (stored->depth == stack->depth && !memcmp(stored, stack, size)) return slot + 1;
  }
  return 0;
}

/* The installed package that `path` is in, which this cuts short. The array libraries only do as they are told. */
static int library_of(wchar_t *path) {
  static const wchar_t *const obedient[] = {L"torch", L"cupy", L"cupyx", L"numpy", L"tensorhop"};
  wchar_t *package = wcsstr(path, L"-packages/");
  if (!package) return 0;
  package += wcslen(L"-packages/");
  package[wcscspn(package, L"/.")] = 0;
  for (size_t i = 0; i < sizeof obedient / sizeof *obedient; i++)
    if (!wcscmp(package, obedient[i])) return 0;
  return number_of(package);
}

static struct frame position(void *frame, void *code) {
  struct frame at = {0};
  int offset = instruction_offset(frame, code);
  if (position_of)
    position_of(code, offset, &at.line, &at.column, &at.end_line, &at.end_column);
  else
    at = (struct frame){.line = line_of(code, offset), .first_line = line_of(code, -1), .offset = offset};
  return at;
}

/* The innermost line of the user's, or 0. */
uint32_t tensorhop_probe_user_line(uint16_t *file, uint32_t *number) {
  void *thread = __atomic_load_n(&enabled, __ATOMIC_SEQ_CST) ? this_thread() : NULL;
  void *frame = thread ? AT(void *, thread, layout.thread_frame) : NULL;
  if (frame && layout.cframe_frame >= 0) frame = AT(void *, frame, layout.cframe_frame);
  size_t root_length = wcslen(root);
  struct stack stack = {0};
  for (int depth = 0; frame && depth < MAX_DEPTH && stack.depth < MAX_FRAMES;
       depth++, frame = AT(void *, frame, layout.back)) {
    wchar_t path[MAX_PATH_LENGTH];
    void *code = AT(void *, frame, layout.code);
    if (!code || AT(void *, code, sizeof(ssize_t)) != code_type) continue;
    void *name = AT(void *, code, layout.filename);
    if (text_length(name) >= MAX_PATH_LENGTH || !copy_text(name, path, MAX_PATH_LENGTH, 1)) continue;
    /* An environment unpacked inside a model's folder is not the user's code. */
    if (wcsncmp(path, root, root_length) || wcsstr(path + root_length, L"/lib/python") ||
        wcsstr(path + root_length, L"-packages/")) {
      if (!stack.depth && !stack.library) stack.library = library_of(path);
      continue;
    }
    struct frame at = position(frame, code);
    if (at.line <= 0 || !(at.file = number_of(path + root_length))) break;
    stack.frames[stack.depth++] = at;
  }
  *number = stack.depth || stack.library ? number_of_stack(&stack) : 0;
  *file = stack.frames[0].file;
  return stack.frames[0].line;
}
