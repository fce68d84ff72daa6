package uapi_test

import (
	"fmt"

	"github.com/perfloom/perfloom/uapi"
)

func ExampleAttr() {
	a := uapi.Attr{
		Type:       uapi.PERF_TYPE_SOFTWARE,
		Config:     uint64(uapi.PERF_COUNT_SW_CPU_CLOCK),
		SampleType: uapi.PERF_SAMPLE_IP | uapi.PERF_SAMPLE_TID,
	}
	a.SetSampleFreq(999)
	a.Flags.SetFreq(true)
	a.Flags.SetPreciseIP(2)

	fmt.Println(a.SampleType)
	fmt.Println(a.Flags)
	fmt.Println(a.MinSize())
	// Output:
	// PERF_SAMPLE_IP|PERF_SAMPLE_TID
	// freq precise_ip=2
	// 64
}

func ExampleAttr_V6() {
	var a uapi.Attr
	a.Flags.SetSigtrap(true)
	a.SigData = 42

	_, err := a.V6()
	fmt.Println(err)
	v7, err := a.V7()
	fmt.Println(v7.Size, v7.SigData, err)
	// Output:
	// sig_data is set, and does not fit a perf_event_attr of 120 bytes: it needs one of 128
	// 128 42 <nil>
}

func ExampleAttr_Fields() {
	a := uapi.Attr{Type: uapi.PERF_TYPE_BREAKPOINT, BPType: uapi.HW_BREAKPOINT_W}
	a.Flags.SetRemoveOnExec(true)
	for _, f := range a.Fields() {
		fmt.Println(f.Name, f.Value)
	}
	// Output:
	// type 5
	// remove_on_exec 1
	// bp_type 2
}

func ExampleMemDataSrc() {
	src := uapi.MemDataSrc(0x2_0000_0142) // from a sample
	fmt.Println(src.MemOp(), src.MemLvl(), src.MemLvlNum())
	// Output: PERF_MEM_OP_LOAD PERF_MEM_LVL_HIT|PERF_MEM_LVL_L1 PERF_MEM_LVLNUM_L1
}

func ExampleValues() {
	fmt.Println(uapi.Values[uapi.CacheResult]())
	// Output: [PERF_COUNT_HW_CACHE_RESULT_ACCESS PERF_COUNT_HW_CACHE_RESULT_MISS]
}
