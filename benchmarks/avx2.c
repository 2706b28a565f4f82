/* Preloaded by avx2.py. It enables CPUID faulting, and emulates CPUID without the features that postdate AVX2. */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define BIT(index) (1u << (index))
#define CPUID_OPCODE "\x0f\xa2"
#define CPUID_OPCODE_SIZE 2
#define EXTENDED_FEATURES_LEAF 7

/* The SIGSEGV handler: execute the faulting CPUID instruction, mask its result, and resume after it. */
static void emulate_cpuid(int signal_number, siginfo_t *signal_info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    const void *instruction = (const void *)registers[REG_RIP];
    if (signal_info->si_code != SI_KERNEL || memcmp(instruction, CPUID_OPCODE, CPUID_OPCODE_SIZE) != 0) {
        /* CPUID did not cause this fault, so the default action applies. */
        signal(signal_number, SIG_DFL);
        raise(signal_number);
        return;
    }

    unsigned leaf = registers[REG_RAX];
    unsigned subleaf = registers[REG_RCX];
    unsigned eax, ebx, ecx, edx;
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 1);
    __cpuid_count(leaf, subleaf, eax, ebx, ecx, edx);
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0);

    if (leaf == EXTENDED_FEATURES_LEAF && subleaf == 0) { /* the AVX-512 subsets and AMX */
        ebx &= ~(BIT(16) | BIT(17) | BIT(21) | BIT(26) | BIT(27) | BIT(28) | BIT(30) | BIT(31));
        ecx &= ~(BIT(1) | BIT(6) | BIT(11) | BIT(12) | BIT(14));
        edx &= ~(BIT(2) | BIT(3) | BIT(8) | BIT(22) | BIT(23) | BIT(24) | BIT(25));
    }
    if (leaf == EXTENDED_FEATURES_LEAF && subleaf == 1) { /* AVX-VNNI, bf16 and AVX10 all postdate AVX2 */
        eax = ebx = ecx = edx = 0;
    }

    registers[REG_RAX] = eax;
    registers[REG_RBX] = ebx;
    registers[REG_RCX] = ecx;
    registers[REG_RDX] = edx;
    registers[REG_RIP] += CPUID_OPCODE_SIZE;
}

__attribute__((constructor)) static void enable_cpuid_faulting(void) {
    struct sigaction action = {.sa_sigaction = emulate_cpuid, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, NULL);
    if (syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0) != 0) {
        perror("ONNX Runtime cannot be limited to AVX2 on a CPU without cpuid_fault");
        _exit(1);
    }
}
