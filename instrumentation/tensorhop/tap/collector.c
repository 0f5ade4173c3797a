/* The tap's one thread. It keeps the collector running, answers its questions, and tidies the tables. */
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

enum { MEMORY_FILE = 3, SOCKET_FILE = 4, FLUSH_S = 3, START_MS = 3000, TIDY_MS = 1000, MAX_QUESTION = 4096 };
/* The tap turns off when so many in a row have each lived for no longer than this. */
enum { MAX_BRIEF_COLLECTORS = 10, BRIEF_S = 10 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* of `server`; no request takes it */
static void *server;
static pthread_t thread;
static pid_t owner, collector;
static int memory, connection = -1, closing;
static char script[PATH_MAX + 32], **environment, *python;

void collector_serve(void *given) {
  pthread_mutex_lock(&lock);
  server = given;
  pthread_mutex_unlock(&lock);
}

/* Above the numbers that the collector gets them under, so that neither is overwritten on the way there. */
static int moved_up(int file) {
  int moved = fcntl(file, F_DUPFD_CLOEXEC, SOCKET_FILE + 1);
  close(file);
  return moved;
}

static int spawn(void) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) return 0;
  int theirs = moved_up(ends[1]);
  char pid[16], *arguments[] = {python, "-I", "-S", script, "tap", pid, NULL};
  snprintf(pid, sizeof pid, "%d", owner);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, memory, MEMORY_FILE);
  posix_spawn_file_actions_adddup2(&files, theirs, SOCKET_FILE);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ADD(shared->collectors, 1);
  int failed = posix_spawn(&collector, python, &files, NULL, arguments, environment);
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

/* A model's name asks for its config. After a slash it asks for its statistics, and a slash alone for everyone's. */
static error ask_server(text question, void **message) {
  if (!*question) return SERVER(ServerModelIndex)(server, INDEX_READY, message);
  if (*question == '/') return SERVER(ServerModelStatistics)(server, question + 1, -1, message);
  return SERVER(ServerModelConfig)(server, question, -1, 1, message);
}

/* Each way, a length comes first. */
static int answer(void) {
  u32 length;
  char name[MAX_QUESTION + 1] = "";
  if (!receive(&length, sizeof length) || length > MAX_QUESTION || !receive(name, length)) return 0;
  void *message = NULL;
  text json = NULL;
  size_t bytes = 0;
  pthread_mutex_lock(&lock);
  int known = server && is_on() && succeeded(ask_server(name, &message));
  pthread_mutex_unlock(&lock);
  length = known && succeeded(SERVER(MessageSerializeToJson)(message, &json, &bytes)) ? bytes : 0;
  transmit(&length, sizeof length);
  transmit(json, length);
  if (known) succeeded(SERVER(MessageDelete)(message));
  return 1;
}

static void *serve_collectors(void *unused) {
  for (u64 tidied = 0, spawned = now_ns(), brief = 0;;) {
    struct pollfd question = {.fd = connection, .events = POLLIN};
    if (poll(&question, 1, TIDY_MS) > 0 && !answer()) {
      close(__atomic_exchange_n(&connection, -1, __ATOMIC_ACQ_REL));
      siginfo_t ended;
      waitid(P_PID, collector, &ended, WEXITED | WNOWAIT);
      waitpid(__atomic_exchange_n(&collector, 0, __ATOMIC_ACQ_REL), NULL, 0);
      if (GET(closing)) return unused;
      brief = now_ns() - spawned < BRIEF_S * 1000000000ull ? brief + 1 : 0, spawned = now_ns();
      if (brief >= MAX_BRIEF_COLLECTORS || !spawn()) return turn_off("Its collector keeps ending", ""), unused;
    }
    if (is_on() && now_ns() - tidied > TIDY_MS * 1000000ull) {
      tidied = now_ns();
      leads_read();
      forget_dead_pointers();
      end_abandoned_nodes();
    }
  }
}

/* Its pid is forgotten before it is free for another process. */
static void kill_collector(int signal) {
  pid_t pid = GET(collector);
  if (pid > 0) kill(pid, signal);
}

/* Until it has read the settings, every request would be sampled. It is nearly always up before the models are. */
void collector_await(void) {
  for (int waited = 0; waited < START_MS && is_on() && !GET(shared->sample); waited++) usleep(1000);
}

/* In a container the collector ends with the server, so it gets a moment to send the last requests. */
static void at_exit(void) {
  struct timespec deadline = {time(NULL) + FLUSH_S, 0};
  if (getpid() != owner) return;
  SET(closing, 1);
  if (!pthread_mutex_timedlock(&lock, &deadline)) {
    server = NULL;
    pthread_mutex_unlock(&lock);
  }
  shutdown(GET(connection), SHUT_WR);
  /* One that is frozen or stuck must not outlive the server. */
  kill_collector(SIGCONT);
  if (pthread_timedjoin_np(thread, NULL, &deadline)) kill_collector(SIGKILL);
}

/* A copy, since backends change the environment. The collector has no use for what was preloaded into the server. */
static char **collector_environment(void) {
  size_t count = 0, kept = 0;
  while (environ[count]) count++;
  char **copy = calloc(count + 1, sizeof *copy);
  for (size_t i = 0; copy && i < count; i++)
    if (strncmp(environ[i], "LD_PRELOAD=", 11) && (copy[kept] = strdup(environ[i]))) kept++;
  return copy;
}

int collector_start(int memory_file) {
  Dl_info self;
  sigset_t all, previous;
  text given = getenv("TENSORHOP_TAP_PYTHON");
  if (!given || !dladdr(script, &self) || !realpath(self.dli_fname, script)) return 0;
  strcpy(strrchr(script, '/'), "/../collector/__main__.py");
  python = strdup(given), environment = collector_environment(), memory = moved_up(memory_file), owner = getpid();
  /* The server's signals must go to its own threads. The collector inherits this, so it outlasts a Ctrl-C too. */
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  int started = python && environment && spawn() && !pthread_create(&thread, NULL, serve_collectors, NULL);
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  if (started) atexit(at_exit);
  return started;
}
