/* Time, and the threads that go on after Execute has returned. */
#include "native.h"

#include <time.h>

struct job {
  struct instance *instance;
  void (*work)(void *);
  void *argument;
};

uint64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

void sleep_us(int64_t microseconds) {
  struct timespec left = {microseconds / 1000000, microseconds % 1000000 * 1000};
  while (microseconds > 0 && nanosleep(&left, &left)) continue;
}

static void count_workers(struct instance *instance, int change) {
  pthread_mutex_lock(&instance->lock);
  instance->workers += change;
  pthread_cond_broadcast(&instance->worker_ended);
  pthread_mutex_unlock(&instance->lock);
}

static void *run(void *given) {
  struct job job = *(struct job *)given;
  free(given);
  job.work(job.argument);
  count_workers(job.instance, -1);
  return NULL;
}

void worker_start(struct instance *instance, void (*work)(void *), void *argument) {
  pthread_t thread;
  struct job *job = malloc(sizeof *job);
  *job = (struct job){instance, work, argument};
  count_workers(instance, 1);
  if (pthread_create(&thread, NULL, run, job)) abort();
  pthread_detach(thread);
}

void workers_wait(struct instance *instance, int at_most) {
  pthread_mutex_lock(&instance->lock);
  while (instance->workers > at_most) pthread_cond_wait(&instance->worker_ended, &instance->lock);
  pthread_mutex_unlock(&instance->lock);
}
