"""From a matrix, the command line and the GPUs at hand to groups of cells."""
