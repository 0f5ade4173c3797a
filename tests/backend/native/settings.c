/* Reads the settings from a model's config, and from a request's parameters. */
#include "native.h"

#include <inttypes.h>

#define NUMBER(name) {#name, offsetof(struct settings, name), false}
#define WORD(name) {#name, offsetof(struct settings, name), true}

static const struct field {
  const char *name;
  size_t offset;
  bool is_word;
} fields[] = {
    NUMBER(delay),       NUMBER(cancellable),  NUMBER(complete_later), NUMBER(no_statistics),
    NUMBER(reschedule),  NUMBER(stream),       NUMBER(gap),            NUMBER(pass_trace),
    NUMBER(stage_input), NUMBER(stage_output), NUMBER(cpu_operation),  NUMBER(ends_on_cpu), NUMBER(starts_on_cpu),
    NUMBER(onnx),        WORD(fail),           WORD(final),            WORD(output),
    WORD(call),          NUMBER(input_thread), {NULL, 0, false},
};

static void set(struct settings *settings, const struct field *field, const char *text) {
  void *value = (char *)settings + field->offset;
  if (field->is_word)
    snprintf(value, WORD_BYTES, "%.*s", (int)strcspn(text, "\""), text);
  else
    *(int64_t *)value = atoll(text);
}

/* Triton writes its JSON without spaces, so a search finds a parameter and no parser is needed. */
struct settings settings_of_config(const char *json) {
  struct settings settings = {.stream = -1};
  for (const struct field *field = fields; field->name; field++) {
    char key[2 * WORD_BYTES];
    int length = snprintf(key, sizeof key, "\"%s\":{\"string_value\":\"", field->name);
    const char *found = strstr(json, key);
    if (found) set(&settings, field, found + length);
  }
  return settings;
}

struct settings settings_of_request(Request *request, struct settings settings) {
  uint32_t count;
  MUST(TRITONBACKEND_RequestParameterCount(request, &count));
  for (uint32_t index = 0; index < count; index++) {
    const char *name;
    const void *value;
    char number[WORD_BYTES] = "";
    int type;
    MUST(TRITONBACKEND_RequestParameter(request, index, &name, &type, &value));
    if (type == PARAMETER_INT) snprintf(number, sizeof number, "%" PRId64, *(const int64_t *)value);
    if (type == PARAMETER_BOOL) number[0] = *(const bool *)value ? '1' : '0';
    for (const struct field *field = fields; field->name; field++)
      if (is(field->name, name)) set(&settings, field, type == PARAMETER_STRING ? value : number);
  }
  return settings;
}
