/* Sends a request's responses from a thread of their own, after the request has been released. */
#include "native.h"

struct stream {
  struct instance *instance;
  Factory *factory;
  struct item item;
  struct buffer data;
  bool fails;
};

struct stream *stream_new(struct instance *instance, struct item *item, struct buffer data) {
  struct stream *stream = malloc(sizeof *stream);
  struct buffer own = buffer_clone(data, data.memory, data.device);
  *stream = (struct stream){instance, NULL, *item, own, should_fail(item, data)};
  MUST(TRITONBACKEND_ResponseFactoryNew(&stream->factory, item->request));
  return stream;
}

static Response *new_response(struct stream *stream) {
  Response *response;
  MUST(TRITONBACKEND_ResponseNewFromFactory(&response, stream->factory));
  return response;
}

/* Returns whether the stream has ended. */
static bool send_next(struct stream *stream, bool final) {
  bool cancelled = false;
  if (stream->item.settings.cancellable) MUST(TRITONBACKEND_ResponseFactoryIsCancelled(stream->factory, &cancelled));
  Response *response = new_response(stream);
  Error *error = cancelled ? TRITONSERVER_ErrorNew(ERROR_CANCELLED, "native: cancelled")
                           : output_add(response, &stream->item, stream->data);
  if (error) final = true;
  else if (stream->item.output.bytes) buffer_copy(stream->item.output, stream->data);
  send_response(response, final ? FINAL : 0, error);
  return final;
}

void stream_run(void *given) {
  struct stream *stream = given;
  const struct settings *settings = &stream->item.settings;
  bool never = is(settings->final, "never"), with_last = !never && !is(settings->final, "flags") && !stream->fails;
  bool ended = false;
  for (int64_t left = settings->stream; left > 0 && !ended; left--) {
    sleep_us(settings->gap);
    ended = send_next(stream, with_last && left == 1);
  }
  if (!ended && stream->fails)
    send_response(new_response(stream), FINAL, TRITONSERVER_ErrorNew(ERROR_INTERNAL, "native: failed as asked"));
  else if (!ended && !never)
    MUST(TRITONBACKEND_ResponseFactorySendFlags(stream->factory, FINAL));
  buffer_free(stream->instance, stream->data);
  MUST(TRITONBACKEND_ResponseFactoryDelete(stream->factory));
  free(stream);
}
