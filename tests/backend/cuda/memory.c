/* Device and pinned memory. Each device allocation is a file in memory, which other processes open through /proc,
 * so a server that is killed leaves nothing behind. */
#include "simulated.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

static struct entry {
  struct allocation allocation;
  int users;
  struct entry *next;
} *entries;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static char *reserve(uint64_t bytes, int access) {
  return mmap(NULL, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

static void unmap(struct allocation allocation) {
  if (allocation.address != MAP_FAILED) munmap(allocation.address, allocation.bytes);
  if (allocation.data != MAP_FAILED && on_device(allocation)) munmap(allocation.data, allocation.bytes);
}

static int add(void **address, struct allocation allocation) {
  if (allocation.address == MAP_FAILED || allocation.data == MAP_FAILED) return unmap(allocation), OUT_OF_MEMORY;
  struct entry *entry = malloc(sizeof *entry);
  pthread_mutex_lock(&lock);
  *entry = (struct entry){allocation, 1, entries};
  entries = entry;
  pthread_mutex_unlock(&lock);
  *address = allocation.address;
  return SUCCESS;
}

static int add_file(void **address, int file, enum kind kind, struct share share) {
  char *data = mmap(NULL, share.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  return add(address, (struct allocation){reserve(share.bytes, PROT_NONE), data, share.bytes, kind, share});
}

static uint64_t inode_of(int file) {
  struct stat status;
  return fstat(file, &status) ? 0 : status.st_ino;
}

int memory_allocate(void **address, uint64_t bytes) {
  device_enter();
  *address = NULL;
  if (!bytes) return SUCCESS;
  int file = bytes <= DEVICE_BYTES ? memfd_create("simulated-gpu", MFD_CLOEXEC) : -1;
  if (file < 0) return OUT_OF_MEMORY;
  struct share share = {getpid(), file, inode_of(file), bytes};
  int error = ftruncate(file, bytes) ? OUT_OF_MEMORY : add_file(address, file, DEVICE, share);
  if (error) close(file);
  return error;
}

int memory_allocate_pinned(void **address, uint64_t bytes) {
  device_enter();
  *address = NULL;
  if (!bytes) return SUCCESS;
  char *data = reserve(bytes, PROT_READ | PROT_WRITE);
  return add(address, (struct allocation){.address = data, .data = data, .bytes = bytes, .kind = PINNED});
}

static void *use_again(struct share share) {
  pthread_mutex_lock(&lock);
  struct entry *entry = entries;
  while (entry && memcmp(&entry->allocation.share, &share, sizeof share)) entry = entry->next;
  void *address = entry ? entry->allocation.address : NULL;
  if (entry) entry->users++;
  pthread_mutex_unlock(&lock);
  return address;
}

/* As in CUDA, a process cannot open its own handle, and gets the same address each time that it opens another's. */
int memory_import(void **address, struct share share) {
  char path[64];
  device_enter();
  if (!share.bytes) return INVALID_HANDLE;
  if (share.pid == (uint64_t)getpid()) return INVALID_CONTEXT;
  if ((*address = use_again(share))) return SUCCESS;
  snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)share.pid, (int)share.file);
  int file = open(path, O_RDWR | O_CLOEXEC);
  if (file < 0) return INVALID_HANDLE;
  /* Once an allocation is freed, its descriptor's number goes to some other file. */
  int error = inode_of(file) == share.inode ? add_file(address, file, IMPORTED, share) : INVALID_HANDLE;
  close(file);
  return error;
}

int memory_free(void *address, enum kind kind) {
  if (!address) return SUCCESS;
  pthread_mutex_lock(&lock);
  struct entry **link = &entries;
  while (*link && ((*link)->allocation.address != address || (*link)->allocation.kind != kind)) link = &(*link)->next;
  struct entry *entry = *link;
  int error = entry ? SUCCESS : INVALID_VALUE;
  if (entry && !--entry->users) {
    *link = entry->next;
    unmap(entry->allocation);
    if (kind == DEVICE) close(entry->allocation.share.file);
    free(entry);
  }
  pthread_mutex_unlock(&lock);
  return error;
}

/* What CUDA did not allocate is pageable. */
struct allocation memory_at(const void *address) {
  struct allocation found = {.kind = PAGEABLE};
  pthread_mutex_lock(&lock);
  for (struct entry *entry = entries; entry && found.kind == PAGEABLE; entry = entry->next)
    if ((uintptr_t)address - (uintptr_t)entry->allocation.address < entry->allocation.bytes) found = entry->allocation;
  pthread_mutex_unlock(&lock);
  return found;
}

/* Where the host can reach these bytes, or NULL if they run past their allocation's end. */
char *memory_data(struct allocation allocation, const void *address, uint64_t bytes) {
  if (allocation.kind == PAGEABLE) return (char *)address;
  uint64_t offset = (const char *)address - allocation.address;
  return bytes <= allocation.bytes - offset ? allocation.data + offset : NULL;
}
