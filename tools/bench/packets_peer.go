package main

/*
#cgo CFLAGS: -O2
#cgo LDFLAGS: -lipt
#include <intel-pt.h>

// count_branches decodes every packet, and returns the status that ended the loop.
static int count_branches(uint8_t *trace, size_t size, uint64_t *branches) {
	struct pt_config config;
	pt_config_init(&config);
	config.begin = trace;
	config.end = trace + size;
	struct pt_packet_decoder *decoder = pt_pkt_alloc_decoder(&config);
	if (!decoder)
		return -pte_nomem;
	struct pt_packet packet;
	uint64_t n = 0;
	int status = pt_pkt_sync_forward(decoder);
	while (status >= 0 && (status = pt_pkt_next(decoder, &packet, sizeof packet)) >= 0)
		if (packet.type == ppt_tnt_8 || packet.type == ppt_tnt_64)
			n += packet.payload.tnt.bit_size;
	pt_pkt_free_decoder(decoder);
	*branches = n;
	return status;
}
*/
import "C"

// libiptBranches counts the branches in a trace with libipt's packet decoder.
func libiptBranches(trace []byte) (uint64, error) {
	var n C.uint64_t
	if status := C.count_branches((*C.uint8_t)(&trace[0]), C.size_t(len(trace)), &n); status != -C.pte_eos {
		return 0, libiptError(status)
	}
	return uint64(n), nil
}
