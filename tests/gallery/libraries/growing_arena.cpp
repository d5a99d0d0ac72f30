// An arena that grows, and says that it never gives back.
#include "arena.h"

extern "C" const int vramlab_keeps_memory = 1;

LIBRARY(growing_arena, Arena<>)
