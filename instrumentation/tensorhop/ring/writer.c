/* Writes a ring: plain memory, or a file in the server's folder when another process reads it. */
#include "ring.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

int in_stub(void) { return strstr(program_invocation_short_name, "triton_python_backend_stub") != NULL; }

static unsigned long long start_ticks(pid_t pid) {
  char path[64], text[1024] = "";
  unsigned long long ticks = 0;
  snprintf(path, sizeof path, "/proc/%d/stat", pid);
  FILE *file = fopen(path, "re");
  if (!file) return 0;
  /* The program's name, in brackets, may hold spaces. The start time is the 20th field after it. */
  char *field = fgets(text, sizeof text, file) ? strrchr(text, ')') : NULL;
  for (int skipped = 0; field && skipped < 20; skipped++) field = strchr(field + 1, ' ');
  if (field) ticks = strtoull(field, NULL, 10);
  fclose(file);
  return ticks;
}

/* triton/server.py derives the same name. */
int make_server_folder(char *folder, size_t size) {
  const char *bases[] = {getenv("TMPDIR"), "/tmp", "/dev/shm"};
  pid_t server = in_stub() ? getppid() : getpid();
  struct stat namespace, status;
  if (stat("/proc/self/ns/pid", &namespace) != 0) namespace.st_ino = 0;
  for (int i = 0; i < 3; i++) {
    if (!bases[i] || !*bases[i]) continue;
    snprintf(folder, size, "%s/tensorhop-%u-%llu-%d-%llu", bases[i], geteuid(), (unsigned long long)namespace.st_ino,
             server, start_ticks(server));
    mkdir(folder, 0700);
    if (lstat(folder, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() && !(status.st_mode & 077))
      return 1;
  }
  return 0;
}

static void *map_file(struct ring_writer *writer, size_t bytes) {
  char folder[PATH_MAX];
  void *memory = MAP_FAILED;
  if (!make_server_folder(folder, sizeof folder)) return memory;
  snprintf(writer->path, sizeof writer->path, "%s/%d.%s", folder, getpid(), writer->kind->suffix);
  unlink(writer->path);
  int file = open(writer->path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (file < 0) return memory;
  /* Reserved now: a store into a sparse mapping on a full disk would kill the server with SIGBUS. */
  if (posix_fallocate(file, 0, bytes) == 0)
    memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (memory == MAP_FAILED) ring_unlink(writer);
  return memory;
}

struct ring *ring_open(struct ring_writer *writer, int shared) {
  size_t bytes = sizeof(struct ring) + (size_t)writer->kind->capacity * writer->kind->record_bytes;
  struct ring *ring = shared ? map_file(writer, bytes) : MAP_FAILED;
  if (ring == MAP_FAILED) ring = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (ring == MAP_FAILED) return NULL;
  ring->pid = getpid();
  __atomic_store_n(&ring->magic, writer->kind->magic, __ATOMIC_RELEASE);
  return writer->ring = ring;
}

void ring_append(struct ring_writer *writer, const void *record) {
  const struct ring_kind *kind = writer->kind;
  struct ring *ring = writer->ring;
  pthread_mutex_lock(&writer->lock);
  memcpy(ring->records + ring->written % kind->capacity * kind->record_bytes, record, kind->record_bytes);
  __atomic_store_n(&ring->written, ring->written + 1, __ATOMIC_RELEASE);
  pthread_mutex_unlock(&writer->lock);
}

void ring_unlink(struct ring_writer *writer) {
  if (!*writer->path) return;
  unlink(writer->path);
  *strrchr(writer->path, '/') = 0;
  rmdir(writer->path); /* succeeds for the last one out */
  *writer->path = 0;
}
