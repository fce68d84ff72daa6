package profile

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	pprof "github.com/google/pprof/profile"

	"github.com/perfloom/perfloom/perf/record"
	"github.com/perfloom/perfloom/perf/symbol"
)

// A draft is a profile in the making, with the tables that keep its parts unique.
type draft struct {
	Profile
	start       time.Time
	first, last uint64 // the times of samples
	room        int64  // bytes left

	lost      uint64 // by Lost records
	lostInAll uint64 // the same again, as perf sums it up
	strays    uint64 // samples of no known event

	origins   map[origin]int
	samples   map[string]*pprof.Sample
	mappings  map[mappingKey]*mapping
	locations map[locationKey]*location
	inOrder   []*location
	functions map[functionKey]*pprof.Function
	warned    map[string]bool
	overflow  *pprof.Sample
	key       []byte // scratch
}

// An origin is who gave a sample.
type origin struct {
	pid, tid                int
	cgroupID                uint64
	process, thread, cgroup string
}

const labelProcess = "process"

type mappingKey struct {
	record.Mapping
	pid int // only where the mapping does not say what it holds, as with JIT code
}

type mapping struct {
	pprof.Mapping
	source   symbol.Mapping
	isSymbol bool // its path is the name of all its code
	checked  bool
	err      error // why it has no names
}

type locationKey struct {
	mapping *mapping
	addr    uint64
}

type location struct {
	pprof.Location
	mapping *mapping
}

type functionKey struct {
	symbol, file string
	startLine    int
}

// The rough sizes of the parts, with their places in the tables.
const (
	sampleCost   = 640
	mappingCost  = 512
	locationCost = 192
	functionCost = 192
	lineCost     = 32
)

func newDraft(c columns, room int64, start time.Time) *draft {
	p := &pprof.Profile{Period: c.period}
	for _, t := range c.types {
		p.SampleType = append(p.SampleType, &t)
	}
	p.PeriodType = new(c.types[1])
	return &draft{
		Profile: Profile{Profile: p}, start: start, room: room,
		origins: map[origin]int{}, samples: map[string]*pprof.Sample{}, mappings: map[mappingKey]*mapping{},
		locations: map[locationKey]*location{}, functions: map[functionKey]*pprof.Function{}, warned: map[string]bool{},
	}
}

// charge takes bytes from the room, if there is any left.
func (d *draft) charge(bytes int) bool {
	if d.room <= 0 {
		return false
	}
	d.room -= int64(bytes)
	return true
}

func (d *draft) see(time uint64) {
	if d.first == 0 || time < d.first {
		d.first = time
	}
	d.last = max(d.last, time)
}

func (d *draft) warn(err error) {
	const maxWarnings = 100
	if text := err.Error(); len(d.Warnings) < maxWarnings && !d.warned[text] {
		d.warned[text] = true
		d.Warnings = append(d.Warnings, err)
	}
}

// location returns the location of an address, or nil if it is new and there is no room.
func (d *draft) location(pid int, in *record.Mapping, addr uint64) (l *location, isNew bool) {
	var m *mapping
	if in != nil {
		if m = d.mapping(pid, in); m == nil {
			return nil, false
		}
	}
	key := locationKey{m, addr}
	if l = d.locations[key]; l != nil || !d.charge(locationCost) {
		return l, false
	}
	l = &location{Location: pprof.Location{ID: uint64(len(d.Location) + 1), Address: addr}, mapping: m}
	if m != nil {
		l.Mapping = &m.Mapping
	}
	d.locations[key], d.inOrder, d.Location = l, append(d.inOrder, l), append(d.Location, &l.Location)
	return l, true
}

func (d *draft) mapping(pid int, in *record.Mapping) *mapping {
	key := mappingKey{Mapping: *in}
	if in.BuildID == "" && (in.Inode == 0 || in.Major == 0) {
		key.pid = pid
	}
	if m := d.mappings[key]; m != nil || !d.charge(mappingCost+len(in.Path)) {
		return m
	}
	m := &mapping{
		Mapping:  pprof.Mapping{Start: in.Start, Limit: in.End, Offset: in.Offset, File: in.Path, BuildID: in.BuildID},
		source:   symbol.Mapping{PID: pid, Start: in.Start, End: in.End, Offset: in.Offset, Path: in.Path, BuildID: in.BuildID, Inode: in.Inode},
		isSymbol: in.Symbol,
	}
	if in.Symbol {
		m.File = kernelPath
	}
	d.mappings[key], d.Mapping = m, append(d.Mapping, &m.Mapping)
	return m
}

// setFrames gives a location its functions and lines.
func (d *draft) setFrames(l *pprof.Location, frames []symbol.Frame) {
	for _, frame := range frames {
		key := functionKey{frame.Symbol, frame.File, frame.StartLine}
		f := d.functions[key]
		if f == nil {
			f = &pprof.Function{
				ID: uint64(len(d.Function) + 1), Name: frame.Function, SystemName: frame.Symbol,
				Filename: frame.File, StartLine: int64(frame.StartLine),
			}
			d.functions[key], d.Function = f, append(d.Function, f)
			d.room -= int64(functionCost + len(f.Name) + len(f.SystemName) + len(f.Filename))
		}
		l.Line = append(l.Line, pprof.Line{Function: f, Line: int64(frame.Line)})
		d.room -= lineCost
		if m := l.Mapping; m != nil {
			m.HasFunctions = true
			if frame.Line > 0 {
				m.HasFilenames, m.HasLineNumbers, m.HasInlineFrames = true, true, true
			}
		}
	}
}

func (d *draft) add(s sample) {
	into := d.find(s)
	if into == nil {
		into = d.overflowSample()
		d.Overflow++
	}
	d.Samples++
	into.Value[s.column]++
	into.Value[s.column+1] += int64(min(s.period, uint64(math.MaxInt64-into.Value[s.column+1])))
}

// find returns the sum that a sample belongs to, or nil if that is new and there is no room.
func (d *draft) find(s sample) *pprof.Sample {
	who, known := d.origins[s.origin]
	if !known {
		who = len(d.origins)
	}
	d.key = binary.AppendUvarint(d.key[:0], uint64(who))
	for _, l := range s.stack {
		if l == nil {
			return nil
		}
		d.key = binary.AppendUvarint(d.key, l.ID)
	}
	if sum := d.samples[string(d.key)]; sum != nil || !d.charge(sampleCost+8*(len(d.SampleType)+len(s.stack))+len(d.key)) {
		return sum
	}
	sum := &pprof.Sample{Value: make([]int64, len(d.SampleType)), Location: make([]*pprof.Location, len(s.stack))}
	for i, l := range s.stack {
		sum.Location[i] = &l.Location
	}
	sum.Label, sum.NumLabel = s.labels()
	d.origins[s.origin], d.samples[string(d.key)], d.Sample = who, sum, append(d.Sample, sum)
	return sum
}

func (o origin) labels() (map[string][]string, map[string][]int64) {
	names, numbers := map[string][]string{}, map[string][]int64{}
	for key, name := range map[string]string{labelProcess: o.process, "thread": o.thread, "cgroup": o.cgroup} {
		if name != "" {
			names[key] = []string{printable(name)}
		}
	}
	for key, n := range map[string]int64{"pid": int64(o.pid), "tid": int64(o.tid), "cgroup_id": int64(o.cgroupID)} {
		if n > 0 {
			numbers[key] = []int64{n}
		}
	}
	return names, numbers
}

func (d *draft) overflowSample() *pprof.Sample {
	if d.overflow == nil {
		l := &pprof.Location{ID: uint64(len(d.Location) + 1)}
		d.setFrames(l, []symbol.Frame{{Function: "[overflow]", Symbol: "[overflow]"}})
		d.overflow = &pprof.Sample{Value: make([]int64, len(d.SampleType)), Location: []*pprof.Location{l}}
		d.Location, d.Sample = append(d.Location, l), append(d.Sample, d.overflow)
	}
	return d.overflow
}

func (d *draft) finish() *Profile {
	// pprof takes the first mapping for the program.
	rank := func(m *pprof.Mapping) int {
		if strings.HasPrefix(m.File, "/") && !strings.HasPrefix(m.File, "//") && !strings.Contains(m.File, ".so") && !strings.Contains(m.File, ".ko") {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(d.Mapping, func(a, b *pprof.Mapping) int { return rank(a) - rank(b) })
	for i, m := range d.Mapping {
		m.ID = uint64(i + 1)
	}
	counted, _ := d.column("")
	d.DefaultSampleType = d.SampleType[counted+1].Type

	d.Lost += max(d.lost, d.lostInAll)
	if d.strays > 0 {
		d.Warnings = append(d.Warnings[:min(len(d.Warnings), 99)], fmt.Errorf("%d samples of unknown events are left out", d.strays))
	}
	d.Comments = []string{fmt.Sprintf("samples: %d", d.Samples), fmt.Sprintf("lost: %d", d.Lost)}
	if d.Overflow > 0 {
		d.Comments = append(d.Comments, fmt.Sprintf("overflow: %d", d.Overflow))
	}
	for _, err := range d.Warnings {
		d.Comments = append(d.Comments, "warning: "+err.Error())
	}
	d.escape()
	return new(d.Profile)
}
