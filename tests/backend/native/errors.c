/* What becomes of an error. Each function takes over the one that it is given. */
#include "native.h"

/* For calls that fail only when the fixture, or something between it and Triton, is broken. */
void must(Error *error, const char *call) {
  if (!error) return;
  fprintf(stderr, "native: %s: %s\n", call, TRITONSERVER_ErrorMessage(error));
  abort();
}

bool succeeded(Error *error) {
  if (error) TRITONSERVER_ErrorDelete(error);
  return !error;
}

void send_response(Response *response, uint32_t flags, Error *error) {
  MUST(TRITONBACKEND_ResponseSend(response, flags, error));
  if (error) TRITONSERVER_ErrorDelete(error);
}

/* As in NVIDIA's backends, the error leaves at once, while the rest of the batch goes on. */
void fail_item(struct item *item, Error *error) {
  if (!error) return;
  if (!item->response) MUST(TRITONBACKEND_ResponseNew(&item->response, item->request));
  send_response(item->response, FINAL, error);
  item->response = NULL;
  item->failed = true;
  item->rescheduled = false;
}
