"""From a matrix to cells, from cells to processes, and the pytest plugin inside them."""
