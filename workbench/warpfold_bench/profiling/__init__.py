"""Why a case runs as it does: Nsight Compute counters, their diagnosis, and the state of the tools."""
