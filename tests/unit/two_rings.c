/* Stands for a server with two kinds of ring. It reads lines of "KIND COUNT", and appends that many records. */
#include "../../instrumentation/tensorhop/ring/ring.h"

#include <stdio.h>

struct event {
  uint64_t number, square;
};

static const struct ring_kind events = {"events", 0x31545645u, 16, sizeof(struct event)};
static const struct ring_kind ticks = {"ticks", 0x314b4954u, 5, sizeof(uint16_t)};
static struct ring_writer event_writer = RING_WRITER(&events), tick_writer = RING_WRITER(&ticks);

int main(void) {
  if (!ring_open(&event_writer, 1) || !ring_open(&tick_writer, 1)) return 1;
  uint64_t number = 0;
  uint16_t tick = 0;
  char kind;
  for (int count; scanf(" %c %d", &kind, &count) == 2; puts("done"), fflush(stdout))
    while (count--)
      if (kind == 'e')
        number++, ring_append(&event_writer, &(struct event){number, number * number});
      else
        tick++, ring_append(&tick_writer, &tick);
  ring_unlink(&event_writer);
  ring_unlink(&tick_writer);
  return 0;
}
