"""The fork server: one detached process for each environment and user, which forks a process for each task.

Invariants:
- The server runs no project code. It never reads a task's socket, so a task's descriptors and variables reach only
  the fork.
- The server has no thread or open file that a fork would lose or share. Code that adds one disables the server.
- A task cannot distinguish a fork from a direct start. A fork that cannot ensure this execs the direct command.
- A fork runs nothing until its host has sent the task, so a host that abandons a fork may start the task directly.
- A task does not depend on its server: it has its own session, and its host watches it through a pidfd.
- A task does not outlive its host by more than the grace period. The server enforces that without the task's GIL.
- The server holds no cache lease, and no descriptor of the host that started it.
- A server that stops accepting removes its socket and then releases its lock, so that another can start. It exits
  after its last fork.
"""
