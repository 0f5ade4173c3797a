/* A decoupled backend whose thread is making responses at the very moment that their request is released.
 *
 * Any decoupled model may do that by chance. This one does it on every request, and then sends only the final flag.
 */
#include "native/triton.h"

#include <pthread.h>
#include <semaphore.h>

Error *TRITONBACKEND_ResponseDelete(Response *);

struct race {
  Factory *factory;
  sem_t begun;
  int released;
};

static void *make_responses(void *given) {
  struct race *race = given;
  for (int made = 0; !__atomic_load_n(&race->released, __ATOMIC_ACQUIRE); made++) {
    Response *response;
    if (!TRITONBACKEND_ResponseNewFromFactory(&response, race->factory)) TRITONBACKEND_ResponseDelete(response);
    if (!made) sem_post(&race->begun);
  }
  return NULL;
}

Error *TRITONBACKEND_ModelInstanceExecute(Instance *instance, Request **requests, uint32_t count) {
  for (uint32_t i = 0; i < count; i++) {
    struct race race = {0};
    pthread_t thread;
    TRITONBACKEND_ResponseFactoryNew(&race.factory, requests[i]);
    sem_init(&race.begun, 0, 0);
    pthread_create(&thread, NULL, make_responses, &race);
    while (sem_wait(&race.begun)) continue;
    TRITONBACKEND_RequestRelease(requests[i], RELEASE_ALL);
    __atomic_store_n(&race.released, 1, __ATOMIC_RELEASE);
    pthread_join(thread, NULL);
    TRITONBACKEND_ResponseFactorySendFlags(race.factory, FINAL);
    TRITONBACKEND_ResponseFactoryDelete(race.factory);
  }
  return NULL;
}
