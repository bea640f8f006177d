"""The worker process, in which a kernel may crash, hang or be stopped."""
