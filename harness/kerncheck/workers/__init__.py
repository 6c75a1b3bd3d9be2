"""The processes that run targets, and how their supervisor starts, times, blames and ends them."""
