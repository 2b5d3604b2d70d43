"""What only Linux has stays in src/base, where it has a fallback."""

import re

from install.interface import ROOT

LINUX_ONLY = re.compile(
    r'"/(proc|sys)\b|<(linux/|asm/|malloc\.h|liburing)'
    r"|<sys/(auxv|epoll|eventfd|inotify|prctl|sendfile|signalfd|statfs|syscall|sysinfo|sysmacros"
    r"|timerfd|vfs|xattr)\.h"
    r"|\b(WEIR_LINUX|__linux__|__GLIBC__|O_DIRECT|O_NOATIME|O_PATH|O_TMPFILE|MADV_\w+|POLLRDHUP"
    r"|F_[GS]ETPIPE_SZ|FALLOC_FL_\w+|TCP_USER_TIMEOUT|TCP_CORK)\b"
    r"|\b(fallocate|getrandom|memfd_create|mremap|renameat2|sched_[gs]etaffinity|statx"
    r"|sync_file_range|syscall|\w+_np)\("
)


def test_nothing_outside_base_needs_linux():
    sources = [
        path
        for folder in ("src", "app", "include", "examples")
        for path in (ROOT / folder).rglob("*.[ch]*")
        if path.suffix in (".c", ".h", ".cpp", ".cu", ".cuh")
    ]
    found = {
        (path.relative_to(ROOT), match[0])
        for path in sources
        for match in LINUX_ONLY.finditer(
            re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL)
        )
    }
    assert found, "the pattern should find what src/base has"
    assert {item for item in found if not item[0].is_relative_to("src/base")} == set()
