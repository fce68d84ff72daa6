// What the programs share with Go. bpf2go generates Go's side from these types.
#pragma once

#include "kernel.h"

enum op : u8 {
	OP_OPEN = 1,
	OP_LOAD,
	OP_MMAP,
	OP_MUNMAP,
	OP_MREMAP,
	OP_FORK,
	OP_EXEC,
	OP_EXIT,
};

enum mark : u8 {
	MARK_PATH_CUT = 1 << 0,   // the path's outermost names did not fit
	MARK_HAS_CGROUP = 1 << 1, // the cgroup's names follow the path's
	MARK_CGROUP_CUT = 1 << 2,
	MARK_DEVICE = 1 << 3,
	MARK_MUTED = 1 << 4, // sent while disabled, for the summary alone
};

// In the ring an event is followed by the names on its path and then by those
// on its cgroup's, each innermost first and ended by a NUL. A failed open has
// the caller's string in place of the first.
struct event {
	u64 time;
	u64 addr, size;
	u64 old_addr, old_size;
	u64 live_pages, peak_pages;
	u32 pid, tid, ns_pid, parent;
	u32 flags;
	u16 path_len;
	u16 error;
	u8 comm[16];
	u32 prot;
	enum op op;
	enum mark marks;
};

enum scope : u32 {
	SCOPE_NONE,
	SCOPE_LOADERS,
	SCOPE_ALL,
};

struct settings {
	u64 cgroup; // the id of the cgroup to trace, or 0
	u32 pid_ns; // the inode of the namespace that numbers processes
	u32 ring_size;
	enum scope mappings;
	bool tree; // trace only processes that are STATE_FOLLOWED
	bool failed_opens;
};

enum process_state : u32 {
	STATE_FOLLOWED = 1 << 0, // Go knows of the process, and must hear of its exit
	STATE_LOADER = 1 << 1,   // it has a matching library
	STATE_EXITED = 1 << 2,
	STATE_EXIT_LOST = 1 << 3, // its exit did not fit in the ring
};

enum layout : u32 {
	STATE_BITS = 4,
	STATES_PER_WORD = 32 / STATE_BITS,
};

// Go maps this into its memory. Both sides change it only with atomic operations.
struct ledger {
	u64 dropped;
	s32 followed; // the number of processes that are STATE_FOLLOWED
	u32 disabled;
	// There is a place for every pid, so unlike a hash table this cannot fill up.
	u32 states[(1 << PID_BITS) / STATES_PER_WORD];
};

enum kind : u8 {
	KIND_LIBRARY,
	KIND_DEVICE,
};

// A key in the trie of names.
struct name_key {
	u32 bits; // the length of what follows
	enum kind kind;
	u8 text[127]; // the start of the name
};

const volatile struct settings config;
struct ledger shared;

// These keep the types in the object's BTF.
const struct event *const keep_event SEC(".rodata.types");
const enum process_state keep_state SEC(".rodata.types");
const enum layout keep_layout SEC(".rodata.types");
