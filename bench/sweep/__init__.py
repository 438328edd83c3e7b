"""`mlpcore bench --sweep`: random workloads, since what is timed gets tuned."""
