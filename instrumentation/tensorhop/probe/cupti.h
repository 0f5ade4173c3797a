/* The little of CUPTI that the probe uses, declared here so that building needs no CUDA.
 * Only leading fields are read, and those are the same in CUDA 12 and 13. */
#ifndef TENSORHOP_CUPTI_H
#define TENSORHOP_CUPTI_H

#include "probe.h"

enum { ACTIVITY_MEMCPY = 1, ACTIVITY_PEER_MEMCPY = 22 };
enum { KIND_HTOD = 1, KIND_DTOH = 2, KIND_HTOA = 3, KIND_ATOH = 4, KIND_HTOH = 9, KIND_PTOP = 10 };
enum { MEMORY_PINNED = 2, DOMAIN_DRIVER = 1, SITE_ENTER = 0, FLUSH_FORCED = 1, ERROR_MULTIPLE_SUBSCRIBERS = 39 };
enum { CUDA_CAPTURE_INVALIDATED = 901, CUDA_CAPTURE_UNJOINED = 904 };

struct activity {
  uint32_t kind;
  uint8_t copy_kind, source_kind, target_kind, flags;
  uint64_t bytes, start, end;
  uint32_t device, context, stream;
  union {
    uint32_t correlation;
    struct {
      uint32_t source_device, source_context, target_device, target_context, correlation;
    } peer;
  };
};

/* From CUPTI 12.8, which brought batches, a record that is not a peer's goes on like this. */
struct batch_activity {
  uint8_t leading[88];
  uint64_t copy_count;
};

struct api_call {
  uint32_t site;
  const char *function;
  const void *parameters;
  const int *result;
  const char *symbol;
  void *context;
  uint32_t context_uid;
  uint64_t *scratch;
  uint32_t correlation;
};

typedef void api_callback(void *user, int domain, uint32_t id, const struct api_call *call);
typedef void buffer_request(uint8_t **buffer, size_t *size, size_t *max_records);
typedef void buffer_return(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t valid);

struct cupti {
  int (*Subscribe)(void **subscriber, api_callback *callback, void *user);
  int (*Unsubscribe)(void *subscriber);
  int (*EnableCallback)(uint32_t enable, void *subscriber, int domain, uint32_t id);
  int (*GetCallbackState)(uint32_t *enabled, void *subscriber, int domain, uint32_t id);
  int (*GetCallbackName)(int domain, uint32_t id, const char **name);
  int (*GetDeviceId)(void *context, uint32_t *device);
  int (*ActivityRegisterCallbacks)(buffer_request *request, buffer_return *complete);
  int (*ActivityEnable)(int kind);
  int (*ActivityDisable)(int kind);
  int (*ActivityFlushAll)(uint32_t flags);
  int (*ActivityGetNextRecord)(uint8_t *buffer, size_t valid, struct activity **record);
  int (*ActivityGetNumDroppedRecords)(void *context, uint32_t stream, size_t *dropped);
};

/* `python_path` is the process's sys.path, joined by colons, or NULL. */
int cupti_load(struct cupti *cupti, const char *python_path);
void *cupti_open(const char *python_path);
/* One that is loaded already or that TENSORHOP_CUPTI names, whatever the process's packages hold. */
void *cupti_open_settled(void);

#endif
