/* Whether the HTTP request that a thread is serving is a POST, which no call of Triton's API tells. */
#include "tap.h"

#include <sys/uio.h>

enum { SOCKETS = 65536 };

static unsigned char is_post[SOCKETS];
static __thread int latest = -1; /* The frontend serves a request as soon as it has read its last bytes. */

static ssize_t read_and_note(int socket, const struct iovec *parts, int count) {
  ssize_t bytes = readv(socket, parts, count);
  latest = socket < SOCKETS ? socket : -1;
  if (bytes < 6 || latest < 0 || parts->iov_len < 6) return bytes;
  if (!memcmp(parts->iov_base, "POST /", 6)) SET(is_post[socket], 1);
  if (!memcmp(parts->iov_base, "GET /", 5)) SET(is_post[socket], 0);
  return bytes;
}

void watch_http_methods(void) { redirect_in_event_loop("readv", read_and_note); }

int is_serving_a_post(void) { return latest >= 0 && GET(is_post[latest]); }
