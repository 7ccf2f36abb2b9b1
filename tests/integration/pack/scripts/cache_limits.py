def get_project_directory():
    import os

    import helper

    result = os.path.dirname(helper.__file__)


def emulate_nfs_locks():
    import errno
    import fcntl
    import os
    import stat

    def emulate_flock(descriptor, operation, flock=fcntl.flock):
        descriptor = descriptor if isinstance(descriptor, int) else descriptor.fileno()
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            return  # NFS does not share a directory's lock with other machines
        if operation & fcntl.LOCK_EX and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")
        flock(descriptor, operation)

    fcntl.flock = emulate_flock


def emulate_noexec_mount():
    import os
    import re

    def emulate_statvfs(path, statvfs=os.statvfs):
        fields = list(statvfs(path))
        fields[8] |= os.ST_NOEXEC if re.match(os.environ.get("NOEXEC_PATTERN", "none"), path) else 0
        return os.statvfs_result(fields)

    os.statvfs = emulate_statvfs


def kill_process_during_unpack():
    import os
    import sys

    created_paths = []

    def count_created_files(event, arguments):
        if event == "open" and "/files/" in str(arguments[0]) and arguments[2] & os.O_CREAT:
            created_paths.append(arguments[0])
            if len(created_paths) == 150:
                os.kill(os.getpid(), 9)

    sys.addaudithook(count_created_files)


def get_sys_prefix():
    import sys

    result = sys.prefix


def emulate_disk_quota(oldest_copy):
    import errno
    import os
    import sys

    def enforce_quota(event, arguments):
        if event == "os.mkdir" and "/files/" in arguments[0] and os.path.exists(oldest_copy):
            raise OSError(errno.EDQUOT, "Disk quota exceeded")

    sys.addaudithook(enforce_quota)
