// Reading a finished system call from the registers that the kernel saved.
#pragma once

#include "kernel.h"

enum call {
	CALL_OTHER,
	CALL_OPEN,
	CALL_OPENAT, // and openat2
	CALL_MMAP,
	CALL_MUNMAP,
	CALL_MREMAP,
};

struct args {
	u64 a[5];
};

#if defined(__TARGET_ARCH_x86)

#define TS_COMPAT 2

// Any program can make an ia32 call, whose numbers and registers differ.
static __always_inline bool in_ia32_call(void)
{
	return bpf_get_current_task_btf()->thread_info.status & TS_COMPAT;
}

static __always_inline enum call call_of(struct pt_regs *regs)
{
	switch ((u32)regs->orig_ax) {
	case 2:   return in_ia32_call() ? CALL_OTHER : CALL_OPEN;
	case 9:   return in_ia32_call() ? CALL_OTHER : CALL_MMAP;
	case 11:  return in_ia32_call() ? CALL_OTHER : CALL_MUNMAP;
	case 25:  return in_ia32_call() ? CALL_OTHER : CALL_MREMAP;
	case 257: return in_ia32_call() ? CALL_OTHER : CALL_OPENAT;
	case 5:   return in_ia32_call() ? CALL_OPEN : CALL_OTHER;
	case 91:  return in_ia32_call() ? CALL_MUNMAP : CALL_OTHER;
	case 163: return in_ia32_call() ? CALL_MREMAP : CALL_OTHER;
	case 192: return in_ia32_call() ? CALL_MMAP : CALL_OTHER;
	case 295: return in_ia32_call() ? CALL_OPENAT : CALL_OTHER;
	case 437: return CALL_OPENAT;
	}
	return CALL_OTHER;
}

static __always_inline struct args args_of(struct pt_regs *regs)
{
	if (in_ia32_call())
		return (struct args){{(u32)regs->bx, (u32)regs->cx, (u32)regs->dx, (u32)regs->si, (u32)regs->di}};
	return (struct args){{regs->di, regs->si, regs->dx, regs->r10, regs->r8}};
}

// X(the kernel's entry point, the call that it serves)
#define ENTRY_POINTS(X)                          \
	X(__x64_sys_open, CALL_OPEN)             \
	X(__x64_sys_openat, CALL_OPENAT)         \
	X(__x64_sys_openat2, CALL_OPENAT)        \
	X(__x64_sys_mmap, CALL_MMAP)             \
	X(__x64_sys_munmap, CALL_MUNMAP)         \
	X(__x64_sys_mremap, CALL_MREMAP)         \
	X(__ia32_compat_sys_open, CALL_OPEN)     \
	X(__ia32_compat_sys_openat, CALL_OPENAT) \
	X(__ia32_sys_openat2, CALL_OPENAT)       \
	X(__ia32_sys_mmap_pgoff, CALL_MMAP)      \
	X(__ia32_sys_munmap, CALL_MUNMAP)        \
	X(__ia32_sys_mremap, CALL_MREMAP)

#else

#define PSR_MODE32_BIT 0x10

static __always_inline enum call call_of(struct pt_regs *regs)
{
	if (regs->pstate & PSR_MODE32_BIT)
		return CALL_OTHER;
	switch (regs->syscallno) {
	case 56:  return CALL_OPENAT;
	case 215: return CALL_MUNMAP;
	case 216: return CALL_MREMAP;
	case 222: return CALL_MMAP;
	case 437: return CALL_OPENAT;
	}
	return CALL_OTHER;
}

static __always_inline struct args args_of(struct pt_regs *regs)
{
	return (struct args){{regs->orig_x0, regs->regs[1], regs->regs[2], regs->regs[3], regs->regs[4]}};
}

#define ENTRY_POINTS(X)                     \
	X(__arm64_sys_openat, CALL_OPENAT)  \
	X(__arm64_sys_openat2, CALL_OPENAT) \
	X(__arm64_sys_mmap, CALL_MMAP)      \
	X(__arm64_sys_munmap, CALL_MUNMAP)  \
	X(__arm64_sys_mremap, CALL_MREMAP)

#endif
