package record

import (
	"strconv"
	"strings"

	"github.com/perfloom/perfloom/perf/internal/wire"
	"github.com/perfloom/perfloom/uapi"
)

// A body is a side-band record: any of the kernel's but a sample.
type body interface {
	Record
	// code lists the fields between the header and the sample id.
	code(c *wire.Coder, l *layout)
}

// bodies makes a record of each side-band type.
var bodies = [...]func() body{
	uapi.PERF_RECORD_MMAP:               func() body { return new(Mmap) },
	uapi.PERF_RECORD_LOST:               func() body { return new(Lost) },
	uapi.PERF_RECORD_COMM:               func() body { return new(Comm) },
	uapi.PERF_RECORD_EXIT:               func() body { return new(Exit) },
	uapi.PERF_RECORD_THROTTLE:           func() body { return new(Throttle) },
	uapi.PERF_RECORD_UNTHROTTLE:         func() body { return new(Unthrottle) },
	uapi.PERF_RECORD_FORK:               func() body { return new(Fork) },
	uapi.PERF_RECORD_READ:               func() body { return new(Read) },
	uapi.PERF_RECORD_MMAP2:              func() body { return new(Mmap2) },
	uapi.PERF_RECORD_AUX:                func() body { return new(Aux) },
	uapi.PERF_RECORD_ITRACE_START:       func() body { return new(ItraceStart) },
	uapi.PERF_RECORD_LOST_SAMPLES:       func() body { return new(LostSamples) },
	uapi.PERF_RECORD_SWITCH:             func() body { return new(Switch) },
	uapi.PERF_RECORD_SWITCH_CPU_WIDE:    func() body { return new(SwitchCPUWide) },
	uapi.PERF_RECORD_NAMESPACES:         func() body { return new(Namespaces) },
	uapi.PERF_RECORD_KSYMBOL:            func() body { return new(Ksymbol) },
	uapi.PERF_RECORD_BPF_EVENT:          func() body { return new(BPFEvent) },
	uapi.PERF_RECORD_CGROUP:             func() body { return new(Cgroup) },
	uapi.PERF_RECORD_TEXT_POKE:          func() body { return new(TextPoke) },
	uapi.PERF_RECORD_AUX_OUTPUT_HW_ID:   func() body { return new(AuxOutputHWID) },
	uapi.PERF_RECORD_CALLCHAIN_DEFERRED: func() body { return new(CallchainDeferred) },
}

// TypeName returns the name that perf prints for a record type, such as
// "SAMPLE" or "FINISHED_ROUND". For an unknown type it returns "TYPE_" and the number.
func TypeName(t uapi.RecordType) string {
	if name := wire.ToolTypeName(t); name != "" {
		return name
	}
	if name, ok := strings.CutPrefix(t.String(), "PERF_RECORD_"); ok && t < uapi.PERF_RECORD_MAX {
		return name
	}
	return "TYPE_" + strconv.FormatUint(uint64(t), 10)
}
