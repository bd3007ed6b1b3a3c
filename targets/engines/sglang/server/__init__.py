"""SGLang's own Scheduler, and all that stands in for the processes and the GPU around it."""
