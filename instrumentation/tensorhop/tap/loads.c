/* Copies the lines of Triton's log that say how a load ended. For most failures, no API gives the reason. */
#include "tap.h"

#include <dlfcn.h>

enum { HEADING_BYTES = 100 };

/* What `stream << string` calls. */
static const char insert_name[] = "_ZSt16__ostream_insertIcSt11char_traitsIcEERSt13basic_ostreamIT_T0_ES6_PKS3_l";
static void *(*insert)(void *stream, text line, long bytes);

static int begins_with(text line, long bytes, text part) {
  return memmem(line, bytes < HEADING_BYTES ? bytes : HEADING_BYTES, part, strlen(part)) != NULL;
}

static int is_about_a_load(text line, long bytes) {
  if (bytes < HEADING_BYTES / 2 || !begins_with(line, bytes, " model_")) return 0;
  return *line == 'E' || begins_with(line, bytes, "Z E ") || begins_with(line, bytes, "successfully loaded");
}

static void *watch(void *stream, text line, long bytes) {
  if (is_about_a_load(line, bytes)) {
    u64 number = ADD(shared->load_lines_written, 1);
    struct load_line *kept = &shared->load_lines[number % LOAD_LINES];
    SET(kept->number, 0);
    memset(kept->text, 0, sizeof kept->text);
    memcpy(kept->text, line, bytes < LOAD_LINE_BYTES ? bytes : LOAD_LINE_BYTES);
    SET(kept->number, number + 1);
  }
  return insert(stream, line, bytes);
}

void watch_loads(void) {
  if ((insert = dlsym(RTLD_DEFAULT, insert_name))) redirect_in_core(insert_name, watch);
  dlerror();
}
