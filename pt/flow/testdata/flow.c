// cflags: -O1 -lipt
//
// flow CODE TRACE ERRATUM FIRST LAST prints the address of each instruction that
// libipt finds in TRACE, given the CODE at 0x1000. FIRST and LAST, if not zero,
// are the address filter.
#include <intel-pt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv)
{
	static uint8_t trace[1 << 16];
	struct pt_config config;
	FILE *f;

	if (argc != 6 || !(f = fopen(argv[2], "rb")))
		return 2;
	pt_config_init(&config);
	config.begin = trace;
	config.end = trace + fread(trace, 1, sizeof(trace), f);
	config.errata.bdm70 = 1;
#define ERRATUM(name) config.errata.name = !strcasecmp(argv[3], #name)
	ERRATUM(bdm64);
	ERRATUM(skd007);
	ERRATUM(skd010);
	ERRATUM(skd022);
	ERRATUM(skl014);
	ERRATUM(apl11);
	ERRATUM(apl12);
	config.addr_filter.addr0_a = strtoull(argv[4], NULL, 0);
	config.addr_filter.addr0_b = strtoull(argv[5], NULL, 0);
	config.addr_filter.config.ctl.addr0_cfg = config.addr_filter.addr0_b != 0;

	struct pt_insn_decoder *d = pt_insn_alloc_decoder(&config);
	if (!d || pt_image_add_file(pt_insn_get_image(d), argv[1], 0, 4096, NULL, 0x1000) < 0)
		return 2;
	int status = pt_insn_sync_forward(d);
	while (status >= 0) {
		struct pt_event event;
		struct pt_insn insn = { 0 };

		if (status & pts_event_pending) {
			status = pt_insn_event(d, &event, sizeof(event));
			continue;
		}
		status = pt_insn_next(d, &insn, sizeof(insn));
		if (insn.iclass != ptic_error)
			printf("%#llx\n", (unsigned long long)insn.ip);
	}
	if (status != -pte_eos)
		puts(pt_errstr(pt_errcode(status)));
	return 0;
}
