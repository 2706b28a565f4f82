"""Running Python in a separate process that is forked from a server, which has already imported the slow libraries.

A test of imports, or of an environment variable that a library reads at import, needs `subprocess` instead.
"""

import multiprocessing
import os
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from subprocess import CompletedProcess

FORK_SERVER_CONTEXT = multiprocessing.get_context("forkserver")
# This also applies to the workers of a DataLoader, since forkserver is the default start method.
FORK_SERVER_CONTEXT.set_forkserver_preload(["tests.support.preloaded_libraries"])


def _redirect_descriptor(descriptor, connection):
    """Make `descriptor` write to the pipe `connection`, and return a line-buffered stream for it."""
    with connection:
        os.dup2(connection.fileno(), descriptor)
    return open(descriptor, "w", buffering=1, encoding="utf-8", closefd=False)


def _run_as_main(arguments, environment, stdout, stderr):
    """Emulate the command `python *arguments` in the child process."""
    os.environ.clear()
    os.environ.update(environment)
    sys.stdout = _redirect_descriptor(1, stdout)
    sys.stderr = _redirect_descriptor(2, stderr)
    match arguments:
        case ["-c", source, *script_arguments]:
            sys.argv = ["-c", *script_arguments]
            sys.path.insert(0, os.getcwd())
            exec(source, {"__name__": "__main__"})
        case ["-m", module_name, *script_arguments]:
            sys.argv = ["-m", *script_arguments]
            sys.path.insert(0, os.getcwd())
            runpy.run_module(module_name, run_name="__main__", alter_sys=True)
        case [script_path, *_]:
            sys.argv = arguments
            runpy.run_path(script_path, run_name="__main__")


def _open_pipe(connection):
    with connection:
        return open(os.dup(connection.fileno()), encoding="utf-8")


class ForkedPython:
    """The process `python *arguments`, with the variables `environment` added to those of this process.

    As a context manager, it kills the process on exit.

    Attributes
    ----------
    pid : int
        The process ID.
    stdout, stderr : TextIO
        Pipes from the process and its descendants.
    """

    def __init__(self, *arguments, **environment):
        self.arguments = [str(argument) for argument in arguments]
        environment = os.environ | {name: str(value) for name, value in environment.items()}
        stdout_reader, stdout_writer = FORK_SERVER_CONTEXT.Pipe(duplex=False)
        stderr_reader, stderr_writer = FORK_SERVER_CONTEXT.Pipe(duplex=False)
        with stdout_writer, stderr_writer:
            child_arguments = (self.arguments, environment, stdout_writer, stderr_writer)
            self._process = FORK_SERVER_CONTEXT.Process(target=_run_as_main, args=child_arguments)
            self._process.start()
        self.pid = self._process.pid
        self.stdout = _open_pipe(stdout_reader)
        self.stderr = _open_pipe(stderr_reader)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()

    def wait(self, timeout=None):
        """Read both pipes to their end, each within `timeout` seconds, and return a `CompletedProcess`."""
        executor = ThreadPoolExecutor()
        futures = [executor.submit(pipe.read) for pipe in (self.stdout, self.stderr)]
        executor.shutdown(wait=False)
        outputs = [future.result(timeout) for future in futures]
        self.stdout.close()
        self.stderr.close()
        self._process.join(timeout)
        return CompletedProcess(self.arguments, self._process.exitcode, *outputs)


def run_forked_python(*arguments, **environment):
    """Run `ForkedPython(*arguments, **environment)` until it exits, and return a `CompletedProcess`."""
    with ForkedPython(*arguments, **environment) as process:
        return process.wait()
