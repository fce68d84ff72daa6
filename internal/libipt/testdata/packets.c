// cflags: -O1 -lipt
//go:build !guest

// Prints the packets of the trace on standard input, which must start with a
// PSB. A line has the offset, the kind and five fields, all numbers in hex.
// The last line is "end", or the offset of a bad packet and "error".
#include <intel-pt.h>
#include <inttypes.h>
#include <stdio.h>

static uint8_t trace[1 << 24];
static uint64_t offset, last_ip;

static void line(const char *kind, uint64_t a, uint64_t b, uint64_t c) {
	printf("%" PRIx64 " %s [%" PRIx64 " %" PRIx64 " %" PRIx64 " 0 0]\n", offset, kind, a, b, c);
}

// libipt's packet layer leaves addresses compressed.
static void address(const char *kind, struct pt_packet_ip p) {
	switch (p.ipc) {
	case pt_ipc_suppressed: line(kind, 0, 0, 0); return;
	case pt_ipc_update_16: last_ip = last_ip >> 16 << 16 | p.ip; break;
	case pt_ipc_update_32: last_ip = last_ip >> 32 << 32 | p.ip; break;
	case pt_ipc_update_48: last_ip = last_ip >> 48 << 48 | p.ip; break;
	case pt_ipc_sext_48: last_ip = (int64_t)(p.ip << 16) >> 16; break;
	case pt_ipc_full: last_ip = p.ip; break;
	}
	line(kind, last_ip, p.ipc, 0);
}

static void print(const struct pt_packet *packet) {
	__typeof__(packet->payload) p = packet->payload;
	switch (packet->type) {
	case ppt_pad: line("pad", 0, 0, 0); break;
	case ppt_psb: line("psb", 0, 0, 0), last_ip = 0; break;
	case ppt_psbend: line("psbend", 0, 0, 0); break;
	case ppt_ovf: line("ovf", 0, 0, 0); break;
	case ppt_stop: line("stop", 0, 0, 0); break;
	case ppt_fup: address("fup", p.ip); break;
	case ppt_tip: address("tip", p.ip); break;
	case ppt_tip_pge: address("tip.pge", p.ip); break;
	case ppt_tip_pgd: address("tip.pgd", p.ip); break;
	case ppt_tnt_8: line("tnt.8", p.tnt.payload, p.tnt.bit_size, 0); break;
	case ppt_tnt_64: line("tnt.64", p.tnt.payload, p.tnt.bit_size, 0); break;
	case ppt_pip: line("pip", p.pip.cr3, p.pip.nr, 0); break;
	case ppt_vmcs: line("vmcs", p.vmcs.base, 0, 0); break;
	case ppt_cbr: line("cbr", p.cbr.ratio, 0, 0); break;
	case ppt_tsc: line("tsc", p.tsc.tsc, 0, 0); break;
	case ppt_tma: line("tma", p.tma.ctc, p.tma.fc, 0); break;
	case ppt_mtc: line("mtc", p.mtc.ctc, 0, 0); break;
	case ppt_cyc: line("cyc", p.cyc.value, 0, 0); break;
	case ppt_mnt: line("mnt", p.mnt.payload, 0, 0); break;
	case ppt_exstop: line("exstop", p.exstop.ip, 0, 0); break;
	case ppt_mwait: line("mwait", p.mwait.hints, p.mwait.ext, 0); break;
	case ppt_pwre: line("pwre", p.pwre.state, p.pwre.sub_state, 0); break;
	case ppt_ptw: line("ptw", p.ptw.payload, p.ptw.plc, p.ptw.ip); break;
	case ppt_pwrx:
		line("pwrx", p.pwrx.last, p.pwrx.deepest, p.pwrx.interrupt | p.pwrx.store << 2 | p.pwrx.autonomous << 3);
		break;
	case ppt_mode:
		if (p.mode.leaf == pt_mol_exec)
			line("mode.exec", p.mode.bits.exec.csl, p.mode.bits.exec.csd, 0);
		else
			line("mode.tsx", p.mode.bits.tsx.intx, p.mode.bits.tsx.abrt, 0);
		break;
	default: line("unknown", packet->type, 0, 0);
	}
}

int main(void) {
	struct pt_config config;
	pt_config_init(&config);
	config.begin = trace;
	config.end = trace + fread(trace, 1, sizeof trace, stdin);
	struct pt_packet_decoder *decoder = pt_pkt_alloc_decoder(&config);
	if (!feof(stdin) || !decoder || pt_pkt_sync_set(decoder, 0) < 0) {
		fputs("the trace is empty or too long\n", stderr);
		return 1;
	}
	struct pt_packet packet;
	for (; pt_pkt_next(decoder, &packet, sizeof packet) >= 0; offset += packet.size)
		print(&packet);
	if (trace + offset == config.end)
		puts("end");
	else
		printf("%" PRIx64 " error\n", offset);
}
