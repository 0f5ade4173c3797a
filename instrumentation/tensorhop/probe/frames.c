/* Finds the line of the user's Python code that is asking for a copy.
 *
 * Taking the GIL inside a CUDA call can deadlock, so this reads the calling thread's own frames without it, as
 * faulthandler does. They cannot change while the thread is in here, and the functions used only read. frames.py
 * supplies the offsets, after checking them against the running interpreter.
 */
#include "probe.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/types.h>
#include <wchar.h>

#define MAX_PATH_LENGTH 512
#define MAX_FILES 256
#define MAX_DEPTH 128
#define AT(type, base, offset) (*(type *)((char *)(base) + (offset)))

static struct layout {
  int64_t thread_frame, cframe_frame, back, code, instruction, bytecode, instruction_size, filename;
} layout;
static int enabled;
static wchar_t root[MAX_PATH_LENGTH];
static wchar_t *files[MAX_FILES];

static void *(*this_thread)(void);
static int (*line_of)(void *code, int offset);
static ssize_t (*text_length)(void *text);
static wchar_t *(*copy_text)(void *text, wchar_t *into, ssize_t size, int terminate);
static void *code_type;

/* `repository` is the folder whose files are the user's. A null layout turns the search off. */
EXPORT int tensorhop_probe_set_frames(const struct layout *given, const wchar_t *repository) {
  __atomic_store_n(&enabled, 0, __ATOMIC_SEQ_CST);
  if (!given || wcslen(repository) >= MAX_PATH_LENGTH) return 0;
  this_thread = dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
  line_of = dlsym(RTLD_DEFAULT, "PyCode_Addr2Line");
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

uint32_t tensorhop_probe_user_line(uint16_t *file) {
  void *thread = __atomic_load_n(&enabled, __ATOMIC_SEQ_CST) ? this_thread() : NULL;
  void *frame = thread ? AT(void *, thread, layout.thread_frame) : NULL;
  if (frame && layout.cframe_frame >= 0) frame = AT(void *, frame, layout.cframe_frame);
  size_t root_length = wcslen(root);
  for (int depth = 0; frame && depth < MAX_DEPTH; depth++, frame = AT(void *, frame, layout.back)) {
    wchar_t path[MAX_PATH_LENGTH];
    void *code = AT(void *, frame, layout.code);
    if (!code || AT(void *, code, sizeof(ssize_t)) != code_type) continue;
    void *name = AT(void *, code, layout.filename);
    if (text_length(name) >= MAX_PATH_LENGTH || !copy_text(name, path, MAX_PATH_LENGTH, 1)) continue;
    /* An environment unpacked inside a model's folder is not the user's code. */
    if (wcsncmp(path, root, root_length) || wcsstr(path + root_length, L"/lib/python") ||
        wcsstr(path + root_length, L"-packages/"))
      continue;
    int line = line_of(code, instruction_offset(frame, code));
    if (line <= 0) return 0;
    *file = number_of(path + root_length);
    return line;
  }
  return 0;
}
