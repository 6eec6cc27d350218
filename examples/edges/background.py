"""Refreshes any of the readers in a thread, so that no request waits for the network."""

import threading


def keep_fresh(reader, seconds=1):
    """Call it in each worker, after any fork. Setting the event that it returns ends the thread."""
    stopped = threading.Event()

    def refresh_until_stopped():
        while not stopped.is_set():
            reader.refresh()
            stopped.wait(seconds)

    threading.Thread(target=refresh_until_stopped, daemon=True).start()
    return stopped
