/* Makes the driver's symbols, in this process's memory alone, lead to our stand-ins.
 *
 * Whoever looks one up from then on, by dlsym or by being linked to the driver, gets ours. Unlike a preloaded symbol,
 * that also holds for a look-up in the driver's own handle, which is how every CUDA runtime begins.
 */
#include "probe.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

static struct link_map *driver_map;
static uintptr_t lowest = UINTPTR_MAX, highest; /* of the functions that have a stand-in */

/* The loader has made these addresses absolute on most systems, but not on all. */
static const void *table(ElfW(Sxword) tag) {
  for (const ElfW(Dyn) *entry = driver_map->l_ld; entry->d_tag; entry++)
    if (entry->d_tag == tag)
      return (void *)(entry->d_un.d_ptr + (entry->d_un.d_ptr < driver_map->l_addr ? driver_map->l_addr : 0));
  return NULL;
}

/* Only a hash table tells. GNU's has a chain for each bucket, and the last chain ends at the last symbol. */
static size_t symbol_count(void) {
  const uint32_t *plain = table(DT_HASH), *gnu = table(DT_GNU_HASH);
  if (plain || !gnu) return plain ? plain[1] : 0;
  const uint32_t *buckets = gnu + 4 + gnu[2] * (sizeof(ElfW(Addr)) / sizeof *gnu), *chains = buckets + gnu[0];
  uint32_t last = 0;
  for (uint32_t i = 0; i < gnu[0]; i++) last = buckets[i] > last ? buckets[i] : last;
  while (last && !(chains[last - gnu[1]] & 1)) last++;
  return last + 1;
}

/* Calls `visit` for each of the driver's functions that matter to us, for as long as it returns true. */
static int each_function(int (*visit)(ElfW(Sym) *symbol, const char *name, void *library), void *library) {
  if (dlinfo(library, RTLD_DI_LINKMAP, &driver_map)) return 0;
  ElfW(Sym) *symbols = (ElfW(Sym) *)table(DT_SYMTAB);
  const char *names = table(DT_STRTAB);
  int per_thread;
  for (size_t i = 0, count = symbol_count(); i < count; i++) {
    const char *name = names + symbols[i].st_name;
    int is_function = symbols[i].st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbols[i].st_info) == STT_FUNC;
    if (is_function && signature_of(name, &per_thread) && !visit(&symbols[i], name, library)) return 0;
  }
  return 1;
}

/* Another layer stands in for it if it has been redirected, or if the loader answers with something else. */
static int is_own(ElfW(Sym) *symbol, const char *name, void *library) {
  void *address = (void *)(driver_map->l_addr + symbol->st_value), *first = dlsym(RTLD_DEFAULT, name);
  struct link_map *owner = NULL;
  Dl_info info;
  if (dladdr1(address, &info, (void **)&owner, RTLD_DL_LINKMAP) && owner == driver_map &&
      dlsym(library, name) == address && (!first || first == address))
    return 1;
  return give_up(STATE_SHARED_DRIVER, name), 0;
}

int symbols_are_the_drivers_own(void *library) { return each_function(is_own, library); }

struct store {
  uintptr_t *place, value;
  int done;
};

static int store_if_within(struct dl_phdr_info *object, size_t size, void *given) {
  struct store *store = given;
  uintptr_t page_bytes = getpagesize(), page = (uintptr_t)store->place & -page_bytes;
  int access = -1, is_sealed = 0;
  for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++) {
    uintptr_t start = object->dlpi_addr + part->p_vaddr, end = start + part->p_memsz;
    if (part->p_type == PT_LOAD && (uintptr_t)store->place - start < part->p_memsz)
      access = PROT_READ | (part->p_flags & PF_W ? PROT_WRITE : 0) | (part->p_flags & PF_X ? PROT_EXEC : 0);
    /* The loader takes writing away from the whole pages of this part. */
    if (part->p_type == PT_GNU_RELRO) is_sealed = page >= (start & -page_bytes) && page < (end & -page_bytes);
  }
  if (access < 0) return (void)size, 0;
  if (is_sealed) access &= ~PROT_WRITE;
  if (!(access & PROT_WRITE) && mprotect((void *)page, page_bytes, access | PROT_WRITE)) return 1;
  SET(*store->place, store->value);
  if (!(access & PROT_WRITE)) mprotect((void *)page, page_bytes, access);
  return store->done = 1;
}

static int redirect(ElfW(Sym) *symbol, const char *name, void *library) {
  uintptr_t real = driver_map->l_addr + symbol->st_value;
  struct store store = {&symbol->st_value, (uintptr_t)stand_in_for((void *)real, name) - driver_map->l_addr, 0};
  lowest = real < lowest ? real : lowest, highest = real > highest ? real : highest;
  dl_iterate_phdr(store_if_within, &store);
  return (void)library, store.done;
}

int symbols_redirect(void *library) { return each_function(redirect, library) && highest; }

/* It reads between other libraries' variables, as a leak checker does. */
__attribute__((no_sanitize("address", "thread"))) static int swap_within(struct dl_phdr_info *object, size_t size,
                                                                         void *own) {
  if (object->dlpi_addr == driver_map->l_addr || object->dlpi_addr == (uintptr_t)own) return 0;
  for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++) {
    uintptr_t start = object->dlpi_addr + part->p_vaddr;
    if (part->p_type != PT_LOAD || !(part->p_flags & PF_W)) continue;
    for (uintptr_t *word = (uintptr_t *)((start + 7) & -8); (uintptr_t)(word + 1) <= start + part->p_memsz; word++) {
      if (*word - lowest > highest - lowest) continue;
      struct store store = {word, (uintptr_t)stand_in_at((void *)*word), 0};
      if (store.value && store_if_within(object, size, &store) && !store.done)
        give_up(STATE_FAILED, "a library's table of the driver's functions cannot be changed");
    }
  }
  return 0;
}

/* A library that has looked a function up already keeps its address among its variables. */
void symbols_swap_kept_addresses(void) {
  struct link_map *own;
  Dl_info info;
  if (dladdr1(&lowest, &info, (void **)&own, RTLD_DL_LINKMAP)) dl_iterate_phdr(swap_within, (void *)own->l_addr);
}
