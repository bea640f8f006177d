"""One file of benchmarks, run against two revisions of a repository in a process each."""
