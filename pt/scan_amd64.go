//go:build !purego

package pt

import "golang.org/x/sys/cpu"

func detectPath() path {
	x := &cpu.X86
	if !x.HasAVX2 || !x.HasBMI1 || !x.HasBMI2 || !x.HasPOPCNT || !hasMOVBE() || hasSlowPEXT() {
		return portable
	}
	if x.HasAVX512BW && x.HasAVX512DQ && x.HasAVX512VBMI && x.HasAVX512VBMI2 {
		return avx512
	}
	return avx2
}

func hasMOVBE() bool {
	_, _, features := cpuid(1)
	return features&(1<<22) != 0
}

// hasSlowPEXT reports whether PEXT runs in microcode, as it does on AMD before
// Zen 3 and on Hygon.
func hasSlowPEXT() bool {
	const amd, hygon, zen3 = "Auth", "Hygo", 0x19
	_, vendor, _ := cpuid(0)
	signature, _, _ := cpuid(1)
	family := signature>>8&0xf + signature>>20&0xff
	return family < zen3 && (vendor == le.Uint32([]byte(amd)) || vendor == le.Uint32([]byte(hygon)))
}

func scanVector(out []Packet, in []byte, offset, lastIP uint64) (packets, size int, newIP uint64) {
	if fastest == avx512 {
		return scanAVX512(out, in, offset, lastIP)
	}
	return scanAVX2(out, in, offset, lastIP)
}

//go:noescape
func scanAVX2(out []Packet, in []byte, offset, lastIP uint64) (packets, size int, newIP uint64)

//go:noescape
func scanAVX512(out []Packet, in []byte, offset, lastIP uint64) (packets, size int, newIP uint64)

func cpuid(leaf uint32) (eax, ebx, ecx uint32)
