package perfbench

import (
	"testing"

	"github.com/perfloom/perfloom/perf/event"
)

func TestUnit(t *testing.T) {
	for want, e := range map[string]event.Event{
		"cycles/op":                    event.Cycles,
		"cycles:u/op":                  event.Cycles.UserOnly(),
		"task-clock-ns/op":             event.TaskClock,
		"power-energy-pkg-Joules/op":   {Name: "power/energy-pkg/", Unit: "Joules"},
		"cpu-event=0x3c,-umask=1-u/op": {Name: "cpu/event=0x3c, umask=1/u"},
	} {
		if got := unit(&e); got != want {
			t.Errorf("%s is reported as %q, want %q", e.Name, got, want)
		}
	}
}
