/* Preloaded, it makes Triton's API seem to be of a version that nothing knows yet. */
#include <stddef.h>
#include <stdint.h>

void *TRITONSERVER_ApiVersion(uint32_t *major, uint32_t *minor) {
  *major = 2, *minor = 0;
  return NULL;
}
