package event

import (
	"math/bits"
	"runtime"

	"github.com/perfloom/perfloom/uapi"
)

// breakpointSize returns the length that the kernel demands of an instruction
// breakpoint: an instruction on arm64, and a word elsewhere.
func breakpointSize() int {
	if runtime.GOARCH == "arm64" {
		return 4
	}
	return bits.UintSize / 8
}

// unwindRegisters returns the user registers that unwinding by DWARF needs,
// or zero where they are not known.
func unwindRegisters() uint64 {
	switch runtime.GOARCH {
	case "amd64":
		// The kernel refuses the data segment registers of a 64-bit task.
		const segments = 1<<uapi.PERF_REG_X86_DS | 1<<uapi.PERF_REG_X86_ES | 1<<uapi.PERF_REG_X86_FS | 1<<uapi.PERF_REG_X86_GS
		return (1<<uapi.PERF_REG_X86_64_MAX - 1) &^ segments
	case "386":
		return 1<<uapi.PERF_REG_X86_32_MAX - 1
	case "arm64":
		return 1<<uapi.PERF_REG_ARM64_MAX - 1
	case "arm":
		return 1<<uapi.PERF_REG_ARM_MAX - 1
	case "riscv64":
		return 1<<uapi.PERF_REG_RISCV_MAX - 1
	default:
		return 0
	}
}
