/* The tap's one thread. It keeps the relay running, answers its questions, and tidies the tables. */
#include "tap.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MEMORY_FILE = 3, SOCKET_FILE = 4, MAX_RELAYS = 10, FLUSH_S = 3, TIDY_MS = 1000, MAX_QUESTION = 4096 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* of `server`; no request takes it */
static void *server;
static pthread_t thread;
static pid_t owner, relay;
static int memory, connection = -1, closing;
static char script[PATH_MAX + 16], **environment, *python;

void relay_serve(void *given) {
  pthread_mutex_lock(&lock);
  server = given;
  pthread_mutex_unlock(&lock);
}

/* Above the numbers that the relay gets them under, so that neither is overwritten on the way there. */
static int moved_up(int file) {
  int moved = fcntl(file, F_DUPFD_CLOEXEC, SOCKET_FILE + 1);
  close(file);
  return moved;
}

static int spawn(void) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) return 0;
  int theirs = moved_up(ends[1]);
  char *arguments[] = {python, "-I", "-S", script, NULL};
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, memory, MEMORY_FILE);
  posix_spawn_file_actions_adddup2(&files, theirs, SOCKET_FILE);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ADD(shared->relays, 1);
  int failed = posix_spawn(&relay, python, &files, NULL, arguments, environment);
  posix_spawn_file_actions_destroy(&files);
  close(theirs);
  if (failed) return close(ends[0]), 0;
  SET(connection, ends[0]);
  return 1;
}

static int receive(void *data, size_t bytes) {
  return !bytes || recv(connection, data, bytes, MSG_WAITALL) == (ssize_t)bytes;
}

static void transmit(const void *data, size_t bytes) {
  for (ssize_t sent; bytes && (sent = send(connection, data, bytes, MSG_NOSIGNAL)) > 0; bytes -= sent)
    data = (text)data + sent;
}

/* A model's name asks for its config, and no name for the statistics. Each way, a length comes first. */
static int answer(void) {
  u32 length;
  char name[MAX_QUESTION + 1] = "";
  if (!receive(&length, sizeof length) || length > MAX_QUESTION || !receive(name, length)) return 0;
  void *message = NULL;
  text json = NULL;
  size_t bytes = 0;
  pthread_mutex_lock(&lock);
  int known = server && is_on() &&
              succeeded(length ? SERVER(ServerModelConfig)(server, name, -1, 1, &message)
                               : SERVER(ServerModelStatistics)(server, "", -1, &message));
  pthread_mutex_unlock(&lock);
  length = known && succeeded(SERVER(MessageSerializeToJson)(message, &json, &bytes)) ? bytes : 0;
  transmit(&length, sizeof length);
  transmit(json, length);
  if (known) succeeded(SERVER(MessageDelete)(message));
  return 1;
}

static void *serve_relays(void *unused) {
  for (u64 tidied = 0;;) {
    struct pollfd question = {.fd = connection, .events = POLLIN};
    if (poll(&question, 1, TIDY_MS) > 0 && !answer()) {
      close(__atomic_exchange_n(&connection, -1, __ATOMIC_ACQ_REL));
      waitpid(relay, NULL, 0);
      if (GET(closing)) return unused;
      if (GET(shared->relays) >= MAX_RELAYS || !spawn()) return turn_off("Its relay keeps ending", ""), unused;
    }
    if (is_on() && now_ns() - tidied > TIDY_MS * 1000000ull) {
      tidied = now_ns();
      forget_dead_pointers();
      end_abandoned_nodes();
    }
  }
}

/* In a container the relay ends with the server, so it gets a moment to send the last requests. */
static void at_exit(void) {
  struct timespec deadline = {time(NULL) + FLUSH_S, 0};
  if (getpid() != owner) return;
  SET(closing, 1);
  if (!pthread_mutex_timedlock(&lock, &deadline)) {
    server = NULL;
    pthread_mutex_unlock(&lock);
  }
  shutdown(GET(connection), SHUT_WR);
  pthread_timedjoin_np(thread, NULL, &deadline);
}

/* A copy, since backends change the environment. The relay has no use for what was preloaded into the server. */
static char **relay_environment(void) {
  size_t count = 0, kept = 0;
  while (environ[count]) count++;
  char **copy = calloc(count + 1, sizeof *copy);
  for (size_t i = 0; copy && i < count; i++)
    if (strncmp(environ[i], "LD_PRELOAD=", 11) && (copy[kept] = strdup(environ[i]))) kept++;
  return copy;
}

int relay_start(int memory_file) {
  Dl_info self;
  sigset_t all, previous;
  text given = getenv("TENSORHOP_TAP_PYTHON");
  if (!given || !dladdr(script, &self) || !realpath(self.dli_fname, script)) return 0;
  strcpy(strrchr(script, '/'), "/__main__.py");
  python = strdup(given), environment = relay_environment(), memory = moved_up(memory_file), owner = getpid();
  /* The server's signals must go to its own threads. The relay inherits this, so it outlasts a Ctrl-C too. */
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  int started = python && environment && spawn() && !pthread_create(&thread, NULL, serve_relays, NULL);
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  if (started) atexit(at_exit);
  return started;
}
