// A fixed arena as a project would ship it, knowing nothing of vramlab.
#include "arena.h"

LIBRARY(undeclared_arena, Arena<3 * GiB>)
