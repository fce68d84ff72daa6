//go:build linux

package perf

import (
	"time"

	"github.com/perfloom/perfloom/perf/event"
)

// A Reading is what one event has counted.
type Reading struct {
	// Event belongs to the counter, and must not be changed.
	Event *event.Event
	// CPU is -1 for a total.
	CPU int
	// Raw is the count as the kernel gives it.
	Raw uint64
	// Enabled is for how long the target ran with the event enabled, summed
	// over threads or CPUs. Running is for how much of that time the event had
	// a counter. It is less when events take turns on the hardware.
	Enabled, Running time.Duration
	// Err says why there is no count. It is an event's refusal in a partial
	// open, or says that a pinned event has lost its counter.
	Err error
}

// Value returns the count in the event's unit, scaled up to the whole time that
// the event was enabled. If the event never ran there is no telling what it
// would have counted, and counted is false.
func (r Reading) Value() (value float64, counted bool) {
	if r.Running <= 0 || r.Err != nil {
		return 0, false
	}
	value = float64(r.Raw)
	if r.Running < r.Enabled {
		value *= float64(r.Enabled) / float64(r.Running)
	}
	if r.Event != nil && r.Event.Scale != 0 {
		value *= r.Event.Scale
	}
	return value, true
}

// Sub returns what has been counted since an earlier reading of the same event.
func (r Reading) Sub(earlier Reading) Reading {
	r.Raw -= earlier.Raw
	r.Enabled -= earlier.Enabled
	r.Running -= earlier.Running
	return r
}
