/* Counts how often a request has been rescheduled. A sequence stays with one instance, so this needs no lock. */
#include "native.h"

struct round {
  Request *request;
  int64_t done;
  struct round *next;
};

bool needs_another_round(struct instance *instance, struct item *item) {
  uint32_t flags;
  if (item->settings.reschedule <= 0) return false;
  struct round **link = &instance->rounds;
  while (*link && (*link)->request != item->request) link = &(*link)->next;
  if (!*link) *link = calloc(1, sizeof **link);
  struct round *round = *link;
  round->request = item->request;
  /* A request that was cancelled between rounds leaves its count behind, and its address may be used again. */
  MUST(TRITONBACKEND_RequestFlags(item->request, &flags));
  if (flags & SEQUENCE_START) round->done = 0;
  if (round->done++ < item->settings.reschedule) return true;
  *link = round->next;
  free(round);
  return false;
}

void rounds_free(struct instance *instance) {
  for (struct round *round = instance->rounds, *next; round; round = next) {
    next = round->next;
    free(round);
  }
}
