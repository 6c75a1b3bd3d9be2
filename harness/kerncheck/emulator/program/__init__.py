"""From a kernel's syntax tree to the table of steps that the runtime runs."""
