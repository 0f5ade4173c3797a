/* The request parameter by which the tap and a mixin that it leads talk. stub/context.py describes its fields.
 *
 * It exists only between the two: Triton's request never holds it, so no other model can be handed it.
 */
#include "tap.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define LED_CALLER "00000000"

int context_read(text key, text value, struct context *context) {
  size_t length = value && key && was_on() && !strcmp(key, CONTEXT_KEY) ? strlen(value) : 0;
  if (length < sizeof LED_CALLER || strcmp(value + length - sizeof LED_CALLER, ":" LED_CALLER)) return 0;
  char *rest;
  u64 first = strtoull(value, &rest, 16), second = *rest ? strtoull(rest + 1, NULL, 16) : 0;
  int recorded = rest != value;
  *context = (struct context){(recorded ? first : second) ^ shared->salt, recorded ? second : 0, recorded};
  return 1;
}

static struct node *node_with_context(void *request) {
  struct instance *instance = executing_instance;
  struct node *node = instance && GET(instance->led) ? node_of_request(request) : NULL;
  if (node && !HAS(node, HAS_CONTEXT)) return node_drop(node), NULL;
  return node;
}

EXPORT error TRITONBACKEND_RequestParameterCount(void *request, u32 *count) {
  error failure = BACKEND(RequestParameterCount)(request, count);
  struct node *node = failure ? NULL : node_with_context(request);
  if (node) ++*count;
  node_drop(node);
  return failure;
}

EXPORT error TRITONBACKEND_RequestParameter(void *request, u32 index, text *key, int *type, const void **value) {
  static __thread char written[96];
  struct node *node = node_with_context(request);
  if (!node || index) {
    node_drop(node);
    return BACKEND(RequestParameter)(request, node ? index - 1 : index, key, type, value);
  }
  u64 id = node->id ^ shared->salt, weight = node->weight;
  if (HAS(node, MIXIN_RECORDS))
    snprintf(written, sizeof written, "%016" PRIx64 ":%016" PRIx64 ":%" PRIu64 ".%06" PRIu64 ":" LED_CALLER, id, id,
             weight / WEIGHT_ONE, weight % WEIGHT_ONE);
  else
    snprintf(written, sizeof written, ":%016" PRIx64 ":0:" LED_CALLER, id);
  node_drop(node);
  *key = CONTEXT_KEY, *type = PARAMETER_STRING, *value = written;
  return NULL;
}
