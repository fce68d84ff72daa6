package recording

import (
	"cmp"
	"io"
	"slices"

	"github.com/perfloom/perfloom/perf/event"
	"github.com/perfloom/perfloom/perf/perfdata"
	"github.com/perfloom/perfloom/perf/record"
	"github.com/perfloom/perfloom/pt/flow"
	"github.com/perfloom/perfloom/uapi"
)

// A Thread is a bare trace of one thread's user code, such as package pttest
// makes, with what it takes to decode it.
type Thread struct {
	PID, TID int // zero PID means 1, and zero TID the PID
	Comm     string
	Trace    []byte
	// Image tells the mapped files, by the names and offsets of its sections. The
	// code itself is not written.
	Image *flow.Image
	Clock flow.Clock
	// These say what the trace may contain.
	TSC, MTC, CYC, ReturnCompression bool
}

// What Write makes up, in place of a machine that has Intel PT.
const (
	ptType = 8 // any attr type that the kernel does not reserve

	configEnable = 1<<0 | 1<<13 // the terms pt and branch

	protReadExec = 5
	mapPrivate   = 2
)

// Write writes t as "perf record --per-thread -e intel_pt//u" would have, so that
// perf script and [Read] decode it. One TSC tick is one nanosecond there. For the
// file format, which perf needs unless it reads from a real pipe, w must be able
// to seek.
func Write(w io.Writer, t Thread) error {
	t.PID = cmp.Or(t.PID, 1)
	t.TID = cmp.Or(t.TID, t.PID)
	info := perfdata.IntelPT{
		PMUType: ptType, TimeMult: 1, HasTimeZero: true,
		TSCRatioNum: t.Clock.TSCRatioNum, TSCRatioDen: t.Clock.TSCRatioDen, MaxNonTurboRatio: t.Clock.NominalRatio,
	}.Info()
	masks, _ := info.IntelPT()
	features := perfdata.Features{Arch: "x86_64", PMUs: map[string]uint32{"intel_pt": ptType}}
	out, err := perfdata.NewWriter(w, []perfdata.Event{t.event(masks)}, perfdata.WriteOptions{Features: features})
	if err != nil {
		return err
	}
	for _, r := range append([]record.Record{info}, t.records()...) {
		if err := out.Write(r); err != nil {
			return err
		}
	}
	return out.Close()
}

func (t *Thread) event(masks perfdata.IntelPT) perfdata.Event {
	a := uapi.Attr{
		Type: ptType, Config: configEnable, SamplePeriod: 1,
		SampleType: uapi.PERF_SAMPLE_IP | uapi.PERF_SAMPLE_TID | uapi.PERF_SAMPLE_IDENTIFIER,
	}
	set := func(mask uint64, on bool) {
		if on {
			a.Config |= mask
		}
	}
	set(masks.TSCBit, t.TSC)
	set(masks.CYCBit, t.CYC)
	set(masks.NoRetCompBit, !t.ReturnCompression)
	set(masks.MTCBit|uint64(t.Clock.MTCPeriod)*(masks.MTCFreqBits&-masks.MTCFreqBits)&masks.MTCFreqBits, t.MTC)
	a.Flags.SetSampleIDAll(true)
	a.Flags.SetExcludeKernel(true)
	a.Flags.SetExcludeHV(true)
	return perfdata.Event{Event: event.FromAttr("intel_pt//u", a)}
}

func (t *Thread) records() []record.Record {
	head := record.Header{SampleID: record.SampleID{PID: t.PID, TID: t.TID}}
	user := head
	user.Misc = uapi.PERF_RECORD_MISC_USER
	records := []record.Record{&record.Comm{Header: head, PID: t.PID, TID: t.TID, Name: t.Comm}}
	for s := range cmp.Or(t.Image, new(flow.Image)).Sections() {
		if s.Name == "" {
			continue
		}
		last, ok := records[len(records)-1].(*record.Mmap2)
		if ok && last.Path == s.Name && last.Addr+last.Size == s.Addr && last.Offset+last.Size == s.Offset {
			last.Size += s.Size
			continue
		}
		records = append(records, &record.Mmap2{
			Header: user, PID: t.PID, TID: t.TID, Addr: s.Addr, Size: s.Size, Offset: s.Offset,
			Prot: protReadExec, Flags: mapPrivate, Path: s.Name,
		})
	}
	records = append(records,
		&record.ItraceStart{Header: head, PID: t.PID, TID: t.TID},
		&record.Aux{Header: head, Size: uint64(len(t.Trace))})
	var offset uint64
	for piece := range slices.Chunk(t.Trace, 16<<20) {
		records = append(records, &perfdata.Auxtrace{Offset: offset, TID: t.TID, CPU: -1, Data: piece})
		offset += uint64(len(piece))
	}
	// Without times, perf decodes a thread's trace when the thread exits.
	return append(records, &record.Exit{Header: head, PID: t.PID, PPID: t.PID, TID: t.TID, PTID: t.TID}, new(perfdata.FinishedRound))
}
