//go:build linux

package perf

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/perfloom/perfloom/perf/event"
	"github.com/perfloom/perfloom/perf/internal/kind"
	"github.com/perfloom/perfloom/uapi"
)

// SampleOptions are the options of [Sample]. The zero value works. Whatever an
// event's own attr asks for is kept, and its period or frequency wins.
type SampleOptions struct {
	// Frequency asks for that many samples a second of each running thread, and
	// Period for one every so many events. With neither, tracepoints, probes
	// and breakpoints give every hit, and the rest 4,000 samples a second.
	Frequency, Period uint64

	// Fields adds to what every sample has: its event, IP, process, thread,
	// time, CPU and period, and for a tracepoint its payload.
	Fields uapi.SampleFormat
	// Callchain adds the stack, unwound by the kernel. MaxStack limits its depth.
	Callchain bool
	MaxStack  uint16
	// UserRegs is a mask of user registers to add, by uapi.PERF_REG_*, and
	// UserStack is how many bytes of the user stack to copy.
	UserRegs  uint64
	UserStack uint16
	// Branches adds the last branches of the given kinds.
	Branches uapi.BranchSampleType
	// Monotonic takes times from CLOCK_MONOTONIC rather than the kernel's
	// scheduler clock, which is cheaper and which hardware traces need.
	Monotonic bool

	// Processes asks for all that it takes to name a sample: Comm, Mmap and
	// Task, and also what came before. Whenever the sampler is enabled, it
	// makes up records with time 0 for the target's threads and executable
	// mappings, for the kernel and its modules, and, if those are asked for,
	// for cgroups and namespaces.
	Processes bool

	// These ask for side-band records.
	Comm       bool // threads' names
	Mmap       bool // executable mappings, as record.Mmap2
	MmapData   bool // the other mappings too
	BuildIDs   bool // build ids in place of inodes, in the kernel's own Mmap2 records
	Task       bool // forks and exits
	Switches   bool // context switches
	Namespaces bool // namespaces entered
	Cgroups    bool // cgroups made, and the cgroup in every sample
	Ksymbols   bool // kernel symbols, such as those of BPF programs
	BPFEvents  bool // BPF programs loaded and unloaded
	TextPokes  bool // changes to the kernel's code

	// RingSize is the size in bytes of each CPU's ring, rounded up to a power of
	// two pages. The default is 256 KiB and the limit 1 GiB.
	RingSize int
	// WakeupEvents wakes the reader after that many samples, or WakeupBytes
	// after that many bytes of any records. The default is half a ring.
	WakeupEvents, WakeupBytes uint32
	// MaxDelay is the longest that a record is kept from a waiting reader. Up
	// to half of it is spent waiting for older records from other CPUs. The
	// default is 100 ms and the least 1 ms.
	MaxDelay time.Duration
	// Unordered yields records as soon as they are found, ring by ring.
	Unordered bool
	// Overwrite makes the kernel overwrite the oldest records rather than lose
	// the newest. Read them with Snapshot.
	Overwrite bool

	// AuxSize, if not zero, gives each ring an [AuxArea] for the first event,
	// which must be one that writes there, such as intel_pt. It is rounded as
	// RingSize is. With AuxSnapshot the hardware overwrites the oldest bytes.
	AuxSize     int
	AuxSnapshot bool

	// Disabled leaves the sampler stopped until Enable.
	Disabled bool
	// UserFallback samples an event in user mode alone if the caller may not
	// measure the kernel. The event's name then gains ":u".
	UserFallback bool

	Roots Roots
}

const (
	defaultFrequency = 4000
	defaultRingSize  = 256 << 10
	maxAreaSize      = 1 << 30
	defaultMaxDelay  = 100 * time.Millisecond
)

// complete checks the options and fills in their defaults.
func (o *SampleOptions) complete() error {
	switch {
	case o.RingSize < 0 || o.RingSize > maxAreaSize || o.AuxSize < 0 || o.AuxSize > maxAreaSize:
		return errors.New("a ring or an AUX area holds from 0 to 1 GiB")
	case o.WakeupEvents != 0 && o.WakeupBytes != 0:
		return errors.New("give WakeupEvents or WakeupBytes, not both")
	case o.MaxDelay < 0:
		return errors.New("MaxDelay is negative")
	case o.Overwrite && o.AuxSize != 0:
		return errors.New("a ring with an AUX area cannot be overwritten; see AuxSnapshot")
	case o.AuxSnapshot && o.AuxSize == 0:
		return errors.New("AuxSnapshot needs an AuxSize")
	}
	o.RingSize = roundArea(cmp.Or(o.RingSize, defaultRingSize))
	if o.AuxSize != 0 {
		o.AuxSize = roundArea(o.AuxSize)
	}
	o.MaxDelay = max(cmp.Or(o.MaxDelay, defaultMaxDelay), time.Millisecond)
	return nil
}

// roundArea rounds a size up to a power of two pages.
func roundArea(size int) int { return max(1<<bits.Len(uint(size-1)), os.Getpagesize()) }

// A rate is how often events overflow, unless their attrs say otherwise.
type rate struct {
	frequency, period uint64
	asked             bool // false if the frequency is only the default
}

func newRate(p *plan, frequency, period uint64) (rate, error) {
	switch {
	case frequency != 0 && period != 0:
		return rate{}, errors.New("give a frequency or a period, not both")
	case period > math.MaxInt64:
		return rate{}, fmt.Errorf("period %d is above 2^63-1", period)
	case frequency != 0 || period != 0:
		return rate{frequency, period, true}, nil
	}
	// The kernel lowers its limit when sampling proves slow.
	if limit, ok := sysctl(p.roots, "perf_event_max_sample_rate"); ok && limit > 0 {
		return rate{frequency: min(defaultFrequency, uint64(limit))}, nil
	}
	return rate{frequency: defaultFrequency}, nil
}

func (r rate) apply(ev *event.Event) {
	switch attr := &ev.Attr; {
	case attr.SamplePeriod != 0:
	case kind.IsDummy(*ev) || kind.FiresOnHit(*ev) && !r.asked:
		attr.SamplePeriod = 1
	case r.period != 0:
		attr.SamplePeriod = r.period
	default:
		attr.SetSampleFreq(r.frequency)
		attr.Flags.SetFreq(true)
	}
}

// ignoresPeriod reports whether an event gives a sample for every hit whatever
// its period. The kernel does that to what it counts itself, timers aside, once
// samples carry a period.
func ignoresPeriod(ev event.Event) bool {
	return !kind.NeedsCounter(ev) && !kind.IsClock(ev) && !ev.Attr.Flags.Freq() && ev.Attr.SampleType&uapi.PERF_SAMPLE_PERIOD != 0
}

// samplingEvents returns the events with attrs for sampling, and the index of
// the one that brings the side-band records.
func (o *SampleOptions) samplingEvents(p *plan, asked []event.Event) (events []event.Event, carrier int, err error) {
	r, err := newRate(p, o.Frequency, o.Period)
	if err != nil {
		return nil, 0, err
	}
	if len(asked) == 0 && o.AuxSize != 0 {
		return nil, 0, errors.New("an AUX area needs an event")
	}
	events = slices.Clone(asked)
	// The carrier has to be on every CPU, and to stay enabled when an AUX area is full.
	if len(events) == 0 || o.sideBand(0) != 0 && (events[0].CPUs != nil || o.AuxSize != 0) {
		carrier, events = len(events), append(events, dummyBeside(events))
	}
	events[carrier].Attr.Flags = o.sideBand(events[carrier].Attr.Flags)
	if o.AuxSize != 0 && events[0].Attr.SamplePeriod == 0 {
		events[0].Attr.SamplePeriod = 1
	}

	for _, g := range p.groups(events) {
		leader := &events[g.first].Attr
		// When the leader's samples carry the group's counts, the others only count.
		led := g.end-g.first > 1 && (leader.SampleType|o.Fields)&uapi.PERF_SAMPLE_READ != 0
		for i := g.first; i < g.end; i++ {
			ev := &events[i]
			everyHit := kind.FiresOnHit(*ev) && !r.asked && ev.Attr.SamplePeriod == 0
			if !led || i == g.first {
				r.apply(ev)
			}
			if led {
				ev.Attr.ReadFormat |= uapi.PERF_FORMAT_GROUP
			}
			o.setFields(ev, everyHit)
			o.setRing(&ev.Attr)
		}
	}
	return events, carrier, nil
}

// dummyBeside returns a dummy event that can share a ring with the others.
func dummyBeside(events []event.Event) event.Event {
	dummy := userDummy()
	if len(events) > 0 {
		dummy.Attr.Flags.SetUseClockID(events[0].Attr.Flags.UseClockID())
		dummy.Attr.ClockID = events[0].Attr.ClockID
	}
	return dummy
}

// sideBand adds the flags of the side-band records that are asked for.
func (o *SampleOptions) sideBand(f uapi.AttrFlags) uapi.AttrFlags {
	comm, mmap := o.Comm || o.Processes, o.Mmap || o.MmapData || o.Processes
	var more uapi.AttrFlags
	more.SetComm(comm)
	more.SetCommExec(comm)
	more.SetMmap(mmap)
	more.SetMmap2(mmap)
	more.SetMmapData(o.MmapData)
	more.SetBuildID(mmap && o.BuildIDs)
	more.SetTask(o.Task || o.Processes)
	more.SetContextSwitch(o.Switches)
	more.SetNamespaces(o.Namespaces)
	more.SetCgroup(o.Cgroups)
	more.SetKsymbol(o.Ksymbols)
	more.SetBPFEvent(o.BPFEvents)
	more.SetTextPoke(o.TextPokes)
	return f | more
}

// setFields says what an event's samples carry.
func (o *SampleOptions) setFields(ev *event.Event, everyHit bool) {
	attr := &ev.Attr
	add := func(wanted bool, field uapi.SampleFormat) {
		if wanted {
			attr.SampleType |= field
		}
	}
	attr.SampleType |= uapi.PERF_SAMPLE_IDENTIFIER | uapi.PERF_SAMPLE_IP | uapi.PERF_SAMPLE_TID | uapi.PERF_SAMPLE_TIME | uapi.PERF_SAMPLE_CPU
	attr.Flags.SetSampleIDAll(true)
	attr.ReadFormat |= uapi.PERF_FORMAT_ID | uapi.PERF_FORMAT_LOST
	if kind.IsDummy(*ev) {
		return
	}
	attr.SampleMaxStack = cmp.Or(attr.SampleMaxStack, o.MaxStack)
	attr.SampleRegsUser |= o.UserRegs
	attr.SampleStackUser = cmp.Or(attr.SampleStackUser, uint32(o.UserStack)&^7)
	attr.BranchSampleType |= o.Branches

	attr.SampleType |= o.Fields | uapi.PERF_SAMPLE_PERIOD
	if ignoresPeriod(*ev) && !everyHit {
		attr.SampleType &^= uapi.PERF_SAMPLE_PERIOD
	}
	add(attr.Type == uapi.PERF_TYPE_TRACEPOINT, uapi.PERF_SAMPLE_RAW)
	add(o.Callchain, uapi.PERF_SAMPLE_CALLCHAIN)
	add(o.Cgroups, uapi.PERF_SAMPLE_CGROUP)
	add(attr.SampleRegsUser != 0, uapi.PERF_SAMPLE_REGS_USER)
	add(attr.SampleRegsIntr != 0, uapi.PERF_SAMPLE_REGS_INTR)
	add(attr.SampleStackUser != 0, uapi.PERF_SAMPLE_STACK_USER)
	add(attr.BranchSampleType != 0, uapi.PERF_SAMPLE_BRANCH_STACK)
	if attr.Flags.ExcludeKernel() && attr.SampleType&uapi.PERF_SAMPLE_CALLCHAIN != 0 {
		attr.Flags.SetExcludeCallchainKernel(true) // or an ordinary user is refused
	}
}

// setRing says how an event writes to its ring.
func (o *SampleOptions) setRing(attr *uapi.Attr) {
	attr.Flags.SetWriteBackward(o.Overwrite)
	if o.Monotonic {
		attr.Flags.SetUseClockID(true)
		attr.ClockID = unix.CLOCK_MONOTONIC
	}
	if attr.WakeupEvents == 0 {
		attr.Flags.SetWatermark(o.WakeupBytes != 0)
		attr.WakeupEvents = cmp.Or(o.WakeupEvents, o.WakeupBytes) // a union
	}
}
