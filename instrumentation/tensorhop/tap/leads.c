/* Hears which instances have a mixin for the tap to lead. stub/lead.py says so while its instance initialises. */
#include "tap.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Small enough for a pipe to keep it whole. A name that fills its room is cut, and has no final 0. */
struct lead_request {
  u64 version, decoupled, sample;
  char model[NAME_BYTES], instance[NAME_BYTES];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* No request takes it. */
static struct awaited_lead *awaited;
static int requests = -1;

int leads_start(void) {
  int ends[2];
  char path[64];
  if (pipe2(ends, O_CLOEXEC | O_NONBLOCK)) return 0;
  requests = ends[0];
  snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), ends[1]);
  return !setenv("_TENSORHOP_TAP_LEADS", path, 1);
}

static void grant(const struct lead_request *request) {
  for (struct awaited_lead *lead = awaited; lead; lead = lead->next) {
    if (lead->version != request->version || strncmp(lead->model, request->model, NAME_BYTES) ||
        strncmp(lead->instance->name, request->instance, NAME_BYTES))
      continue;
    SET(shared->own_samples[lead->instance->model], request->sample);
    SET(lead->instance->led, request->decoupled ? LED_STREAMING : LED);
  }
}

/* A stub that Triton has started again asks too, though its instance is led already. */
void leads_read(void) {
  struct lead_request request;
  pthread_mutex_lock(&lock);
  while (read(requests, &request, sizeof request) == sizeof request) grant(&request);
  pthread_mutex_unlock(&lock);
}

void leads_await(struct awaited_lead *lead) {
  leads_read();
  pthread_mutex_lock(&lock);
  lead->next = awaited, awaited = lead;
  pthread_mutex_unlock(&lock);
}

void leads_stop_awaiting(struct awaited_lead *lead) {
  leads_read();
  pthread_mutex_lock(&lock);
  struct awaited_lead **link = &awaited;
  while (*link != lead) link = &(*link)->next;
  *link = lead->next;
  pthread_mutex_unlock(&lock);
}
