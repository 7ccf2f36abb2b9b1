"""The cache of unpacked bundle parts. docs/workers.md describes its guarantees.

A pool is a directory of numbered entries, and each entry is a directory with one extraction of the same part.

Invariants:
- An entry is used only under a lease, which is a `flock` on its lock file and so ends with the process.
- The project's entry is leased exclusively. Dependency entries are shared.
- No task starts from an entry that an earlier task modified. A modified entry loses its integrity file permanently.
- An entry is deleted only under the exclusive lock, and only if no orphan process uses it.
- The launcher embeds the modules in its `CACHE_MODULES` and runs them before anything is unpacked. They may import only
  the standard library and each other, and at module level only what a warm start needs.
"""
