package profile

import (
	"cmp"
	"fmt"

	pprof "github.com/google/pprof/profile"

	"github.com/perfloom/perfloom/perf/event"
	"github.com/perfloom/perfloom/perf/internal/kind"
)

// columns places events among a profile's sample types. Each has two: samples, then periods.
type columns struct {
	types   []pprof.ValueType
	byEvent []int // -1 for a dummy
	period  int64 // of the first event, if it is known
}

func newColumns(events []event.Event) columns {
	var c columns
	var first event.Event
	uses := map[string]int{}
	for _, e := range events {
		if kind.IsDummy(e) {
			c.byEvent = append(c.byEvent, -1)
			continue
		}
		if len(c.types) == 0 {
			first = e
		}
		name, unit := cmp.Or(e.Name, event.Name(e.Attr)), "count"
		if uses[name]++; uses[name] > 1 {
			name = fmt.Sprintf("%s#%d", name, uses[name])
		}
		if kind.IsClock(e) {
			unit = "nanoseconds"
		}
		c.byEvent = append(c.byEvent, len(c.types))
		c.types = append(c.types, pprof.ValueType{Type: name + "-samples", Unit: "count"}, pprof.ValueType{Type: name, Unit: unit})
	}
	switch {
	case len(c.types) == 0:
		c.types = []pprof.ValueType{{Type: "samples", Unit: "count"}, {Type: "events", Unit: "count"}}
	case len(c.types) == 2 && kind.IsClock(first):
		c.types[0].Type, c.types[1].Type = "samples", "cpu" // as in Go's own CPU profiles
	case len(c.types) == 2:
		c.types[0].Type = "samples"
	}
	switch rate := int64(first.Attr.SamplePeriod); {
	case !first.Attr.Flags.Freq():
		c.period = rate
	case kind.IsClock(first) && rate > 0:
		c.period = 1e9 / rate
	}
	return c
}

// of returns the first column of an event.
func (c columns) of(event int) (int, bool) {
	if event < 0 || event >= len(c.byEvent) {
		return 0, false
	}
	return c.byEvent[event], c.byEvent[event] >= 0
}
