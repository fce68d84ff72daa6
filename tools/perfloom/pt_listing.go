package main

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/perfloom/perfloom/perf/record"
	"github.com/perfloom/perfloom/pt/flow"
)

// A listingStyle says what a listing shows.
type listingStyle struct {
	describer
	json, time bool
}

// A listing is the text of a stretch of flow. Programs loop, so it formats each
// block once and keeps the order as numbers: the text itself can be thousands
// of times the size of the trace.
type listing struct {
	listingStyle
	steps  []uint32 // indexes of texts, timeStep or traceStep
	texts  [][]byte
	times  []uint64 // one for each timeStep
	counts []int    // one for each traceStep: how many traces have begun
	blocks map[blockKey]uint32

	starts []int64 // the offsets of a span's traces
	begun  int     // how many of them the steps have reached

	now    uint64
	offset int64 // of the last step
	result flow.Result
}

const (
	timeStep  = math.MaxUint32
	traceStep = timeStep - 1
	maxTexts  = 1 << 18 // that a listing keeps after they were written
)

type blockKey struct {
	addr  uint64
	len   int
	mode  flow.Mode
	space flow.Space
}

func newListing(style listingStyle, starts []int64) *listing {
	return &listing{listingStyle: style, starts: starts, blocks: map[blockKey]uint32{}}
}

// fill adds up to limit of d's steps, and reports whether d may have more.
func (l *listing) fill(d *flow.Decoder, limit int) bool {
	for range limit {
		if !d.Next() {
			l.result = d.Result()
			l.result.First = append([]flow.Event(nil), l.result.First...)
			return false
		}
		if b := d.Block(); b != nil {
			l.reach(b.Offset, b.Time)
			l.addBlock(b)
		} else {
			l.reach(d.Event().Offset, d.Event().Time)
			l.addEvent(d.Event())
		}
	}
	return true
}

func (l *listing) reach(offset int64, time uint64) {
	l.offset = offset
	if l.begun < len(l.starts) && offset >= l.starts[l.begun] {
		l.begun, _ = slices.BinarySearch(l.starts, offset+1)
		l.steps, l.counts = append(l.steps, traceStep), append(l.counts, l.begun)
	}
	if l.time && time != l.now {
		l.now, l.steps, l.times = time, append(l.steps, timeStep), append(l.times, time)
	}
}

// drain drops the steps, once they are written.
func (l *listing) drain() {
	if l.steps = l.steps[:0]; len(l.texts) > maxTexts {
		l.forget()
	}
}

func (l *listing) forget() {
	l.texts, l.blocks = nil, map[blockKey]uint32{}
}

// enter says, after a drain, that the next steps are of another span.
func (l *listing) enter(mappings record.Space, starts []int64) {
	l.starts, l.begun = starts, 0
	if mappings != l.mappings {
		l.mappings = mappings
		l.forget()
	}
}

func (l *listing) addText(b []byte) uint32 {
	i := uint32(len(l.texts))
	l.steps, l.texts = append(l.steps, i), append(l.texts, b)
	return i
}

// appendObject appends v, which cannot fail to marshal, as a line of JSON.
func appendObject(b []byte, v any) []byte {
	object, _ := json.Marshal(v)
	return append(append(b, escapeJSON(object)...), '\n')
}

func (l *listing) addBlock(b *flow.Block) {
	key := blockKey{b.Instructions[0].Addr, len(b.Instructions), b.Mode, b.Space}
	if i, ok := l.blocks[key]; ok {
		l.steps = append(l.steps, i)
		return
	}
	var lines []byte
	for _, in := range b.Instructions {
		if line := l.describe(b, in); l.json {
			lines = appendObject(lines, line)
		} else {
			lines = l.appendLine(lines, line)
		}
	}
	l.blocks[key] = l.addText(lines)
}

func (l *listing) appendLine(b []byte, in instructionLine) []byte {
	line := in.Addr.String()
	if l.symbols != nil {
		place := "?"
		if in.Function != "" {
			place = fmt.Sprintf("%v+%#x", in.Function, *in.FunctionOffset)
		}
		line += fmt.Sprintf("  %-24s", place)
	}
	return append(append(b, strings.TrimRight(line+"  "+in.Text, " ")...), '\n')
}

// An eventLine is a [flow.Event] in JSON.
type eventLine struct {
	Event  string                     `json:"event"`
	Offset int64                      `json:"offset"`
	IP     address                    `json:"ip,omitzero"`
	Target address                    `json:"target,omitzero"`
	Mode   string                     `json:"mode,omitzero"`
	CR3    address                    `json:"cr3,omitzero"`
	VMCS   address                    `json:"vmcs,omitzero"`
	Packet map[string]json.RawMessage `json:"packet,omitzero"`
	Cause  text                       `json:"cause,omitzero"`
}

func (l *listing) addEvent(e *flow.Event) {
	if !l.json {
		line := appendOffset([]byte("# "), e.Offset)
		l.addText(append(append(line, printable(e.String())...), '\n'))
		return
	}
	line := eventLine{Event: e.Kind.String(), Offset: e.Offset, IP: address(e.IP), Target: address(e.Target)}
	switch e.Kind {
	case flow.ModeChange:
		line.Mode = e.Mode.String()
	case flow.SpaceChange:
		line.CR3, line.VMCS = address(e.Space.CR3), address(e.Space.VMCS)
	case flow.Write, flow.Power, flow.Note:
		object, _ := e.Packet.MarshalJSON()
		_ = json.Unmarshal(object, &line.Packet) // it is an object
		delete(line.Packet, "offset")            // only the event has the true one
	case flow.Gap:
		line.Cause = text(e.Err.Error())
	}
	l.addText(appendObject(nil, line))
}
