// Matching file names against the caller's patterns.
#pragma once

#include "draft.h"

// The longest key that a name starts with says whether it matches.
struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE); // Go sets the size
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, struct name_key);
	__type(value, bool);
} names SEC(".maps");

#define CHARS(a, b, c, d) ((a) | (b) << 8 | (c) << 16 | (d) << 24)

// is_shared_object returns whether the name at text + at ends in ".so" or has ".so." in it.
__noinline int is_shared_object(struct draft *d, u64 at)
{
	if (!d || at >= PATH_MAX)
		return false;
	const char *name = d->text + at;
	for (int i = 0; i < NAME_MAX && name[i]; i++) {
		u32 chars = *(u32 *)(name + i);
		if (chars == CHARS('.', 's', 'o', 0) || chars == CHARS('.', 's', 'o', '.'))
			return true;
	}
	return false;
}

// matches looks up the name at text + at.
__noinline int matches(struct draft *d, u64 at, u32 kind)
{
	if (!d || at >= PATH_MAX)
		return false;
	struct name_key key = {.kind = kind};
	key.bits = 8 * (sizeof(key.kind) + bpf_probe_read_kernel_str(key.text, sizeof(key.text), d->text + at));
	bool *match = bpf_map_lookup_elem(&names, &key);
	return match && *match && (kind == KIND_DEVICE || is_shared_object(d, at));
}

// base_name returns where the last name starts in a path that is all of the text.
__noinline int base_name(struct draft *d)
{
	if (!d)
		return 0;
	u64 end = d->len - 1;
	for (u64 n = 0; n <= NAME_MAX && n < end; n++)
		if (d->text[(end - n - 1) % PATH_MAX] == '/')
			return end - n;
	return 0;
}
