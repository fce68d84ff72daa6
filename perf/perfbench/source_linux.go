package perfbench

import (
	"errors"

	"github.com/perfloom/perfloom/perf"
	"github.com/perfloom/perfloom/perf/event"
)

type counter struct{ *perf.Counter }

func open(events []event.Event) (source, error) {
	c, err := perf.Count(perf.Self(), perf.CountOptions{Disabled: true, Partial: true, UserFallback: true}, events...)
	if err != nil {
		return nil, err
	}
	return counter{c}, nil
}

var errNeverRan = errors.New("it never got a hardware counter; ask for fewer events, or for smaller groups")

func (c counter) totals() (totals []total, err error) {
	readings, err := c.Append(nil)
	for _, r := range readings {
		if r.Event.CPUs != nil && !r.Event.Uncore {
			// An event of one kind of core rests while the benchmark runs on the other kind. Scaling would count that time twice.
			r.Running = r.Enabled
		}
		t := total{event: r.Event, err: r.Err}
		var counted bool
		if t.value, counted = r.Value(); !counted && t.err == nil {
			t.err = errNeverRan
		}
		totals = append(totals, t)
	}
	return totals, err
}
