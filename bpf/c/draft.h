// Putting an event together, with its paths, and sending it.
#pragma once

#include "process.h"

#define MAX_PROGRAMS 16
#define MAX_PATH_STEPS 256
#define TEXT_MAX (2 * PATH_MAX) // a file's path and a cgroup's
#define ANNOUNCED_SLOTS 4096

// A draft is an event in the making.
struct draft {
	struct dentry *dentry; // where the walk up the path stands; NULL at its end
	struct mount *mount;
	struct cgroup *cgroup;
	u64 cgroup_id;
	u64 len; // of text
	struct event event;
	char text[TEXT_MAX + NAME_MAX + 1];
};

// Each program has a draft of its own on each CPU. One program may preempt
// another, but the kernel never runs the same one twice on a CPU.
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, MAX_PROGRAMS);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(struct draft));
} drafts SEC(".maps");

// announced caches which cgroup Go believes a process to be in, so that mapping
// events need the cgroup's path only after a move.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, ANNOUNCED_SLOTS);
	__type(key, u32);
	__type(value, u64);
} announced SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF); // Go sets the size
} ring SEC(".maps");

static __always_inline struct draft *new_draft(u32 program)
{
	struct draft *d = bpf_map_lookup_elem(&drafts, &program);
	if (d) {
		d->event = (struct event){};
		d->dentry = NULL;
		d->len = 0;
	}
	return d;
}

static __always_inline bool append_name(struct draft *d, const char *name, u64 limit)
{
	u64 len = d->len;
	if (len > limit)
		return false;
	long n = bpf_probe_read_kernel_str(d->text + len, NAME_MAX + 1, name);
	if (n > 0)
		d->len = len + n;
	return n > 0;
}

// step_up moves the walk towards the root of its mount namespace, by one name
// or one mount. It returns whether there is more to do.
__noinline int step_up(struct draft *d)
{
	if (!d || !d->dentry)
		return false;
	struct dentry *dentry = d->dentry;
	struct mount *mount = d->mount;
	if (dentry == BPF_CORE_READ(mount, mnt.mnt_root)) {
		d->mount = BPF_CORE_READ(mount, mnt_parent);
		d->dentry = d->mount == mount ? NULL : BPF_CORE_READ(mount, mnt_mountpoint);
		return true;
	}
	if (!append_name(d, BPF_CORE_READ(dentry, d_name.name), PATH_MAX))
		return false;
	// A file outside any tree, such as a memfd, is its own parent.
	struct dentry *parent = BPF_CORE_READ(dentry, d_parent);
	d->dentry = parent == dentry ? NULL : parent;
	return true;
}

// start_path puts the file's own name in the text, which is enough to match it.
__noinline int start_path(struct draft *d, u64 address)
{
	struct file *file = (void *)address;
	if (!d)
		return 0;
	d->dentry = BPF_CORE_READ(file, f_path.dentry);
	d->mount = (void *)BPF_CORE_READ(file, f_path.mnt) - bpf_core_field_offset(struct mount, mnt);
	d->text[0] = 0;
	// A file that is itself a mount has the name of its mount point.
	for (int i = 0; i < 8 && step_up(d) && !d->len; i++)
		;
	return 0;
}

__noinline int finish_path(struct draft *d)
{
	if (!d)
		return 0;
	for (int i = 0; i < MAX_PATH_STEPS && step_up(d); i++)
		;
	if (d->dentry)
		d->event.marks |= MARK_PATH_CUT;
	d->event.path_len = d->len;
	return 0;
}

__noinline int step_up_cgroup(struct draft *d)
{
	if (!d)
		return false;
	struct cgroup *cgroup = d->cgroup;
	struct cgroup *parent = BPF_CORE_READ(cgroup, self.parent, cgroup);
	if (!parent) {
		d->event.marks &= ~MARK_CGROUP_CUT;
		return false;
	}
	d->cgroup = parent;
	return append_name(d, BPF_CORE_READ(cgroup, kn, name), TEXT_MAX);
}

__noinline int append_cgroup(struct draft *d)
{
	if (!d)
		return 0;
	d->event.marks |= MARK_HAS_CGROUP | MARK_CGROUP_CUT;
	for (int i = 0; i <= MAX_CGROUP_DEPTH && step_up_cgroup(d); i++)
		;
	return 0;
}

// output puts the draft in the ring, or counts it as dropped.
static __always_inline bool output(struct draft *d, bool mapping)
{
	u64 size = sizeof(d->event) + d->len;
	u64 used = bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA);
	// A wakeup costs more than all the rest, so the reader polls, and is woken
	// only as each eighth of the ring fills. The 16 bytes cover the header and padding.
	u64 wakeup = (used ^ (used + size + 16)) >= config.ring_size / 8 ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP;
	// Mapping events leave an eighth of the ring to those that the summary needs.
	bool crowded = mapping && used > config.ring_size / 8 * 7;
	if (!crowded && size <= sizeof(d->event) + sizeof(d->text) && bpf_ringbuf_output(&ring, &d->event, size, wakeup) == 0)
		return true;
	__sync_fetch_and_add(&shared.dropped, 1);
	return false;
}

__noinline int send_draft(struct draft *d)
{
	if (!d)
		return false;
	struct event *e = &d->event;
	u32 slot = e->pid % ANNOUNCED_SLOTS;
	u64 *known = bpf_map_lookup_elem(&announced, &slot);
	if (!known)
		return false;

	bool mapping = e->op == OP_MMAP || e->op == OP_MUNMAP || e->op == OP_MREMAP;
	u64 membership = d->cgroup_id << PID_BITS | e->pid;
	e->marks &= MARK_PATH_CUT | MARK_DEVICE;
	d->len = e->path_len;
	if (mapping && *known == membership)
		return output(d, true);

	if (!mapping && shared.disabled)
		e->marks |= MARK_MUTED;
	append_cgroup(d);
	bool sent = output(d, mapping);
	*known = sent && e->op != OP_EXIT ? membership : 0;
	return sent;
}

// send completes the draft with what every event says of its task, and sends it.
static __always_inline bool send(struct draft *d, enum op op, struct task_struct *task, u32 pid)
{
	struct event *e = &d->event;
	e->op = op;
	e->pid = pid;
	e->tid = tid_of(task);
	e->ns_pid = own_pid_of(task);
	((u64 *)e->comm)[0] = ((u64 *)task->comm)[0];
	((u64 *)e->comm)[1] = ((u64 *)task->comm)[1];
	d->cgroup = task->cgroups->dfl_cgrp;
	d->cgroup_id = task->cgroups->dfl_cgrp->kn->id;

	// The sizes are read after the clock. So of the events that threads send at
	// once, the one with the latest time has seen the effect of them all.
	e->time = bpf_ktime_get_ns();
	if (op != OP_EXIT) {
		e->live_pages = task->mm->total_vm;
		e->peak_pages = task->mm->hiwater_vm;
		if (!(state_of(pid) & STATE_FOLLOWED))
			set_state(pid, STATE_FOLLOWED);
	}
	return send_draft(d);
}
