/* Finds Triton's own functions, and redirects single calls of its objects. */
#include "tap.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

const struct triton *found_triton;
static struct triton api;
static uintptr_t frontend_start, frontend_end;
static struct dl_phdr_info core, frontend;

static int note_core(struct dl_phdr_info *object, size_t size, void *unused) {
  (void)size, (void)unused;
  text slash = strrchr(object->dlpi_name, '/');
  if (core.dlpi_phdr || strncmp(slash ? slash + 1 : object->dlpi_name, "libtritonserver", 15)) return 0;
  core = *object;
  return 0;
}

/* A program that embeds Triton may have loaded it privately, out of RTLD_NEXT's sight. */
static void *find(void *library, text name) {
  void *found = dlsym(RTLD_NEXT, name);
  if (!found && library) found = dlsym(library, name);
  if (!found && !api.missing) api.missing = name;
  return found;
}

static void find_all(void) {
  dl_iterate_phdr(note_core, NULL);
  void *library = core.dlpi_phdr ? dlopen(core.dlpi_name, RTLD_LAZY | RTLD_NOLOAD) : NULL;
#define FIND_IN_SERVER(result, name, ...) api.server.name = find(library, "TRITONSERVER_" #name);
#define FIND_IN_BACKEND(result, name, ...) api.backend.name = find(library, "TRITONBACKEND_" #name);
  SERVER_API(FIND_IN_SERVER)
  BACKEND_API(FIND_IN_BACKEND)
  dlerror();
}

const struct triton *find_triton(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_all);
  SET(found_triton, &api);
  return &api;
}

static const ElfW(Phdr) *segment_of(const struct dl_phdr_info *object, u32 type, uintptr_t address) {
  for (int i = 0; i < object->dlpi_phnum; i++) {
    const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
    if (segment->p_type == type && (!address || address - object->dlpi_addr - segment->p_vaddr < segment->p_memsz))
      return segment;
  }
  return NULL;
}

static int note_frontend(struct dl_phdr_info *object, size_t size, void *code) {
  (void)size;
  if (!segment_of(object, PT_LOAD, (uintptr_t)code)) return 0;
  frontend = *object;
  for (int i = 0; i < frontend.dlpi_phnum; i++) {
    const ElfW(Phdr) *segment = &frontend.dlpi_phdr[i];
    if (segment->p_type != PT_LOAD) continue; /* These come in the order of their addresses. */
    if (!frontend_end) frontend_start = frontend.dlpi_addr + segment->p_vaddr;
    frontend_end = frontend.dlpi_addr + segment->p_vaddr + segment->p_memsz;
  }
  return 1;
}

/* Whatever made the server takes its clients' requests: tritonserver, or the bindings of a Python that embeds it. */
void find_frontend(const void *code) { dl_iterate_phdr(note_frontend, (void *)code); }

int is_in_frontend(const void *code) { return frontend_start <= (uintptr_t)code && (uintptr_t)code < frontend_end; }

static int overwrite(const struct dl_phdr_info *object, void **entry, void *ours) {
  uintptr_t bytes = sysconf(_SC_PAGESIZE), page = (uintptr_t)entry & -bytes;
  /* The loader protects only the whole pages of that segment. */
  int read_only = segment_of(object, PT_GNU_RELRO, page + bytes - 1) != NULL;
  if (read_only && mprotect((void *)page, bytes, PROT_READ | PROT_WRITE)) return 0;
  SET(*entry, ours);
  if (read_only) mprotect((void *)page, bytes, PROT_READ);
  return 1;
}

/* Changes where one object's calls of `name` go. Standing in for a function of libc would change everyone's. */
static int redirect(const struct dl_phdr_info *object, text name, void *ours) {
  const ElfW(Phdr) *dynamic = segment_of(object, PT_DYNAMIC, 0);
  uintptr_t tags[DT_NUM] = {0};
  int changed = 0;
  if (!dynamic) return 0;
  for (const ElfW(Dyn) *entry = (void *)(object->dlpi_addr + dynamic->p_vaddr); entry->d_tag; entry++)
    if (entry->d_tag > 0 && entry->d_tag < DT_NUM) tags[entry->d_tag] = entry->d_un.d_ptr;
  const int lists[][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
  if (!segment_of(object, PT_LOAD, tags[DT_SYMTAB]) || !tags[DT_SYMTAB] || tags[DT_PLTREL] == DT_REL) return 0;
  for (int list = 0; list < 2; list++) {
    const ElfW(Rela) *relocations = (void *)tags[lists[list][0]];
    for (size_t i = 0; i < tags[lists[list][1]] / sizeof *relocations; i++) {
      const ElfW(Sym) *symbol = (const ElfW(Sym) *)tags[DT_SYMTAB] + ELF64_R_SYM(relocations[i].r_info);
      if (!strcmp((text)tags[DT_STRTAB] + symbol->st_name, name))
        changed |= overwrite(object, (void **)(object->dlpi_addr + relocations[i].r_offset), ours);
    }
  }
  return changed;
}

int redirect_in_core(text name, void *ours) { return redirect(&core, name, ours); }

int redirect_in_frontend(text name, void *ours) { return redirect(&frontend, name, ours); }

static int note_event_library(struct dl_phdr_info *object, size_t size, void *found) {
  (void)size;
  if (!strstr(object->dlpi_name, "/libevent_core") && !strstr(object->dlpi_name, "/libevent-")) return 0;
  *(struct dl_phdr_info *)found = *object;
  return 1;
}

/* NVIDIA links libevent into the frontend, and other builds load it. */
int redirect_in_event_loop(text name, void *ours) {
  struct dl_phdr_info library = frontend;
  dl_iterate_phdr(note_event_library, &library);
  return redirect(&frontend, name, ours) | redirect(&library, name, ours);
}
