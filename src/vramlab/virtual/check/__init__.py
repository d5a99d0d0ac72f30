"""`vramlab exec --check`: collecting and wording what the driver saw in each process."""
