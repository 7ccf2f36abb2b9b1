import os
import signal


def fork_with_signal_masks():
    def get_signal_mask():
        return sorted(map(int, signal.pthread_sigmask(signal.SIG_BLOCK, [])))

    def run_task():
        results = []
        for mask in ([15], [2, 10], []):
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            if not (pid := os.fork()):
                os._exit(get_signal_mask() != mask)
            results.append([get_signal_mask(), os.waitpid(pid, 0)[1]])
        return results
