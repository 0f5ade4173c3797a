/* The environment's switches, read as setting_values.py reads them. A mixin comes too late to keep CUPTI out, and what
 * it then costs each launch stays. */
#include "probe.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int is_unset_or_one_of(const char *name, const char *words) {
  const char *text = getenv(name);
  char word[8], further, spaced[sizeof word + 2];
  int parts = text ? sscanf(text, "%7s %c", word, &further) : 0;
  if (parts != 1) return parts < 1;
  snprintf(spaced, sizeof spaced, " %s ", word);
  return strcasestr(words, spaced) != NULL;
}

int switches_allow_tensorhop(void) { return is_unset_or_one_of("TENSORHOP_DISABLED", " 0 false no off "); }

int switches_allow_probe(void) { return is_unset_or_one_of("TENSORHOP_PROBE", " 1 true yes on "); }
