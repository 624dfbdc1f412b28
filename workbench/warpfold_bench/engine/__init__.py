"""Running a sweep: the runner, the worker process that it watches over, and the fleet."""
