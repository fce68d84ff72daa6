// cflags: -O1 -lipt
//go:build amd64 && !guest

// Prints the address and size of each instruction that libipt finds in a trace,
// and fails at the first error: libipt PAGES TRACE
//
// PAGES.addr and PAGES.dump hold the code.

#include <err.h>
#include <intel-pt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static uint8_t *slurp(const char *path, size_t *size) {
	FILE *f = fopen(path, "rb");
	if (!f || fseek(f, 0, SEEK_END))
		err(1, "%s", path);
	*size = ftell(f);
	rewind(f);
	uint8_t *data = malloc(*size + 1);
	if (!data || fread(data, 1, *size, f) != *size || fclose(f))
		err(1, "%s", path);
	return data;
}

static uint64_t *addrs;
static uint8_t *pages;
static size_t page_count;

static int read_code(uint8_t *buf, size_t size, const struct pt_asid *asid, uint64_t ip, void *context) {
	size_t n = 0;
	for (int pass = 0; pass < 2 && n < size; pass++) // an instruction spans two pages at most
		for (size_t i = 0; i < page_count && n < size; i++)
			for (; n < size && ip + n - addrs[i] < 4096; n++)
				buf[n] = pages[i * 4096 + ip + n - addrs[i]];
	return n ? (int)n : -pte_nomap;
}

static void decode(const char *path) {
	struct pt_config config;
	size_t size;
	pt_config_init(&config);
	config.begin = slurp(path, &size);
	config.end = config.begin + size;
	struct pt_insn_decoder *d = pt_insn_alloc_decoder(&config);
	if (!d)
		errx(1, "%s: no decoder", path);
	pt_image_set_callback(pt_insn_get_image(d), read_code, NULL);

	int status = pt_insn_sync_forward(d);
	while (status >= 0) {
		struct pt_event event;
		struct pt_insn insn = {0};
		if (status & pts_event_pending) {
			status = pt_insn_event(d, &event, sizeof event);
			continue;
		}
		status = pt_insn_next(d, &insn, sizeof insn);
		if (insn.iclass != ptic_error)
			printf("%" PRIx64 "/%d\n", insn.ip, insn.size);
	}
	uint64_t offset = 0;
	pt_insn_get_offset(d, &offset);
	if (status != -pte_eos)
		errx(1, "offset %" PRIu64 ": %s", offset, pt_errstr(pt_errcode(status)));
}

int main(int argc, char **argv) {
	char path[4096];
	size_t size;
	snprintf(path, sizeof path, "%s.addr", argv[1]);
	addrs = (uint64_t *)slurp(path, &size);
	page_count = size / sizeof *addrs;
	snprintf(path, sizeof path, "%s.dump", argv[1]);
	pages = slurp(path, &size);
	decode(argv[2]);
	return 0;
}
