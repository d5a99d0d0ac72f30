/* What comes after the vendor's part, because it uses that. */

#include <time.h>
/* A driver may give memory back late, so a high reading gets a second or two. */
static long long growth(int device, long long since) {
  time_t deadline = time(NULL) + 2;
  while (used(device) - since > 4 * MiB && time(NULL) < deadline) continue;
  return used(device) - since;
}
