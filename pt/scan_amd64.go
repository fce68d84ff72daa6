//go:build !purego

package pt

import (
	"golang.org/x/sys/cpu"

	"github.com/perfloom/perfloom/internal/cpuid"
)

func detectPath() path {
	x := &cpu.X86
	if !x.HasAVX2 || !cpuid.HasFastBits() {
		return portable
	}
	if x.HasAVX512BW && x.HasAVX512DQ && x.HasAVX512VBMI && x.HasAVX512VBMI2 {
		return avx512
	}
	return avx2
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
