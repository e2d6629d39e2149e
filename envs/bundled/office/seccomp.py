"""A seccomp filter that lets sandboxed code start threads, but no processes.

RLIMIT_NPROC would be simpler, but it does not bind root. The filter is a classic BPF program, which the kernel runs
on each system call: see `man 2 seccomp`.
"""

import errno
import platform
import struct
from dataclasses import dataclass


@dataclass(frozen=True)
class Architecture:
    """The numbers by which the kernel knows an architecture and its system calls."""

    audit_number: int
    clone: int
    # The other ways to start a process, and those that hold memory outside the limit on the address space.
    refused: dict[str, int]


ARCHITECTURES = {
    "x86_64": Architecture(
        audit_number=0xC000003E,
        clone=56,
        refused={"fork": 57, "vfork": 58, "clone3": 435, "memfd_create": 319, "shmget": 29},
    ),
    "aarch64": Architecture(
        audit_number=0xC00000B7,
        clone=220,
        refused={"clone3": 435, "memfd_create": 279, "shmget": 194},
    ),
}

# BPF's opcodes.
LOAD = 0x20
JUMP_IF_EQUAL = 0x15
JUMP_IF_AT_LEAST = 0x35
JUMP_IF_BIT_SET = 0x45
RETURN = 0x06

# Offsets into the kernel's `struct seccomp_data`.
CALL_NUMBER = 0
AUDIT_NUMBER = 4
FIRST_ARGUMENT = 16

SECCOMP_RET_ALLOW = 0x7FFF0000
SECCOMP_RET_ERRNO = 0x00050000
FIRST_X32_CALL = 0x40000000
CLONE_THREAD = 0x10000


def no_processes_filter() -> bytes:
    """The compiled program for this machine, as bubblewrap's `--seccomp` reads it."""
    architecture = ARCHITECTURES[platform.machine()]
    allow = _instruction(RETURN, SECCOMP_RET_ALLOW)
    # On ENOSYS from clone3, the C library starts its threads with clone, whose flags the filter can read.
    refuse = _instruction(RETURN, SECCOMP_RET_ERRNO | errno.ENOSYS)

    # Under another architecture, or x32, the same calls have other numbers.
    program = [
        _instruction(LOAD, AUDIT_NUMBER),
        _instruction(JUMP_IF_EQUAL, architecture.audit_number, skip_if_true=1),
        refuse,
        _instruction(LOAD, CALL_NUMBER),
        _instruction(JUMP_IF_AT_LEAST, FIRST_X32_CALL, skip_if_false=1),
        refuse,
    ]
    for number in architecture.refused.values():
        program += [_instruction(JUMP_IF_EQUAL, number, skip_if_false=1), refuse]
    # clone is allowed only for a thread, and every other call always.
    program += [
        _instruction(JUMP_IF_EQUAL, architecture.clone, skip_if_false=3),
        _instruction(LOAD, FIRST_ARGUMENT),
        _instruction(JUMP_IF_BIT_SET, CLONE_THREAD, skip_if_true=1),
        refuse,
        allow,
    ]
    return b"".join(program)


def _instruction(opcode: int, operand: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    """One `struct sock_filter`. A jump skips that many of the following instructions."""
    return struct.pack("HBBI", opcode, skip_if_true, skip_if_false, operand)
