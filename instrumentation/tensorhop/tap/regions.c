/* The system shared memory that clients have registered. Triton's API calls it CPU memory like any other. */
#include "tap.h"

#include <sys/mman.h>

enum { REGIONS = 1024 };

static struct {
  u64 start, bytes;
} regions[REGIONS];
static u64 used;

static void *map(void *hint, size_t bytes, int protection, int flags, int file, off_t offset) {
  void *start = mmap(hint, bytes, protection, flags, file, offset);
  for (u64 i = 0; i < REGIONS && start != MAP_FAILED && file >= 0 && flags & MAP_SHARED; i++) {
    u64 vacant = 0, known = GET(used);
    if (!SWAP(regions[i].start, vacant, (uintptr_t)start)) continue;
    SET(regions[i].bytes, bytes);
    while (known <= i && !SWAP(used, known, i + 1)) continue;
    break;
  }
  return start;
}

static int unmap(void *start, size_t bytes) {
  for (u64 i = 0; i < GET(used); i++)
    if (GET(regions[i].start) == (uintptr_t)start) SET(regions[i].bytes, 0), SET(regions[i].start, 0);
  return munmap(start, bytes);
}

void watch_client_regions(void) {
  if (redirect_in_frontend("munmap", unmap)) redirect_in_frontend("mmap", map);
}

int is_in_client_region(const void *address) {
  for (u64 i = 0; i < GET(used); i++)
    if ((uintptr_t)address - GET(regions[i].start) < GET(regions[i].bytes)) return 1;
  return 0;
}
