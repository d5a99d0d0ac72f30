"""Running a plan: processes, leases on cards, and a result for every case."""
