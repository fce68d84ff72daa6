package uapi_test

import (
	"fmt"
	"testing"

	"github.com/perfloom/perfloom/uapi"
)

func TestString(t *testing.T) {
	var branch uapi.BranchEntryFlags
	branch.SetMispred(true)
	branch.SetCycles(12)
	branch.SetType(uapi.PERF_BR_CALL)

	for v, want := range map[fmt.Stringer]string{
		uapi.PERF_RECORD_SAMPLE:          "PERF_RECORD_SAMPLE",
		uapi.RecordType(68):              "RecordType(68)",
		uapi.PERF_CONTEXT_KERNEL:         "PERF_CONTEXT_KERNEL",
		uapi.PERF_BR_ARM64_FIQ:           "PERF_BR_NEW_ARCH_1",
		uapi.HW_BREAKPOINT_RW:            "HW_BREAKPOINT_RW",
		uapi.PERF_REG_X86_32_MAX:         "PERF_REG_X86_R8",
		uapi.PERF_REG_ARM64_PC:           "PERF_REG_ARM64_PC",
		uapi.SampleFormat(0):             "0",
		uapi.PERF_SAMPLE_WEIGHT_TYPE:     "PERF_SAMPLE_WEIGHT|PERF_SAMPLE_WEIGHT_STRUCT",
		uapi.PERF_SAMPLE_IP | 1<<63:      "PERF_SAMPLE_IP|0x8000000000000000",
		uapi.PERF_TXN_RETRY | 0xff<<32:   "PERF_TXN_RETRY|0xff00000000",
		uapi.PERF_RECORD_MISC_GUEST_USER: "PERF_RECORD_MISC_GUEST_USER",
		uapi.RecordMisc(7):               "0x7",
		uapi.PERF_RECORD_MISC_USER | uapi.PERF_RECORD_MISC_COMM_EXEC: "PERF_RECORD_MISC_USER|0x2000",
		uapi.AttrFlags(0): "0",
		branch:            "mispred cycles=12 type=PERF_BR_CALL",
	} {
		if got := v.String(); got != want {
			t.Errorf("%T: got %q, want %q", v, got, want)
		}
	}
}

func TestValuesReachTheSentinels(t *testing.T) {
	next := uapi.PERF_RECORD_MMAP
	for _, v := range uapi.Values[uapi.RecordType]() {
		if v != next {
			t.Fatalf("got %v, want %v", v, next)
		}
		next++
	}
	if next != uapi.PERF_RECORD_MAX {
		t.Errorf("the record types end before %d, want %d", next, uapi.PERF_RECORD_MAX)
	}

	var all uapi.SampleFormat
	for _, flag := range uapi.Values[uapi.SampleFormat]() {
		all += flag
	}
	if all != uapi.PERF_SAMPLE_MAX-1 {
		t.Errorf("the sample flags add up to %v", all)
	}
}
